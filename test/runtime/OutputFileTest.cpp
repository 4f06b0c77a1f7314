#include "support/OutputFile.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iterator>

namespace strew {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::Optional;

class Output : public testing::Test {
protected:
  Output() {
    fs::remove_all(folder);
    fs::create_directories(folder);
    std::ofstream(old) << "old";
  }

  static std::string contents(const fs::path &path) {
    std::ifstream file(path);
    return {std::istreambuf_iterator<char>(file), {}};
  }

  void expectNoChange() const {
    EXPECT_EQ(contents(old), "old");
    EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
  }

  const fs::path folder = fs::path(testing::TempDir()) / "outputs";
  const fs::path old = folder / "old";
};

TEST_F(Output, KeepsLinksAndPermissions) {
  fs::permissions(old, fs::perms::owner_all);
  fs::create_symlink("old", folder / "link");
  EXPECT_EQ(writeFileAtomically(folder / "link", "new"), std::nullopt);
  EXPECT_EQ(contents(old), "new");
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(fs::status(old).permissions(), fs::perms::owner_all);
}

TEST_F(Output, NamesThePathAndTheCause) {
  EXPECT_THAT(writeFileAtomically(folder, ""), Optional(HasSubstr("outputs: Is a directory")));
  EXPECT_THAT(writeFileAtomically(folder / "no/file", ""), Optional(HasSubstr("file: No such")));
  expectNoChange();
}

TEST_F(Output, OneFailureReplacesNothing) {
  {
    OutputFile good;
    OutputFile full;
    ASSERT_FALSE(good.open(old) || good.write(0, "new"));
    ASSERT_FALSE(full.open("/dev/full") || full.write(0, "new"));
    EXPECT_THAT(OutputFile::commit(std::array{&good, &full}), Optional(HasSubstr("No space")));
  }
  expectNoChange();
}

TEST_F(Output, AWriteThatRunsOutOfRoomLeavesTheOldFile) {
  auto writeWithoutRoom = [&] {
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit small{1000, 1000};
    setrlimit(RLIMIT_FSIZE, &small);
    std::_Exit(writeFileAtomically(old, std::string(2000, 'x')) ? 1 : 0);
  };
  EXPECT_EXIT(writeWithoutRoom(), testing::ExitedWithCode(1), "");
  expectNoChange();
}

TEST_F(Output, AKillLeavesTheOldFile) {
  auto dieWhileWriting = [&] {
    OutputFile file;
    if (!file.open(old) && !file.write(0, "new"))
      std::raise(SIGKILL);
  };
  EXPECT_EXIT(dieWhileWriting(), testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(contents(old), "old");
}

} // namespace
} // namespace strew
