// Headers that NumPy and safetensors would not write. Those that they do are in files_test.py.

#include "tools/formats/Npy.h"
#include "tools/formats/Safetensors.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <utility>
#include <vector>

namespace strew::run {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Refusals = std::vector<std::pair<std::string, std::string>>;

constexpr int64_t kFileSize = 1000;

absl::StatusOr<StoredArray> npy(const std::string &text) {
  const std::string start = "\x93NUMPY" + std::string{1, 0, static_cast<char>(text.size()), 0};
  return parseNpy(start + text, kFileSize);
}

absl::StatusOr<NamedArrays> safetensors(const std::string &json) {
  return parseSafetensors(std::string(kSafetensorsLengthBytes, '\0') + json, kFileSize);
}

TEST(Npy, AcceptsOtherWritersSpelling) {
  const auto array = npy("{\"shape\":(2L,3L),\"fortran_order\":True,\"descr\":\">c8\"}");
  ASSERT_TRUE(array.ok()) << array.status();
  EXPECT_THAT(array->shape, ElementsAre(2, 3));
  EXPECT_EQ(array->type, abi::kComplex64);
  EXPECT_TRUE(array->isBigEndian && array->isColumnMajor);
}

TEST(Npy, RefusesBadHeaders) {
  const std::string start = "{'fortran_order': False, 'descr': ";
  for (const auto &[rest, message] :
       Refusals{{"'<f4'}", "malformed"},
                {"'<f4', 'shape': (-1,)}", "malformed"},
                {"'<f4', 'shape': (99999999999999999999,)}", "malformed"},
                {"'<f4', 'shape': (), 'other': False}", "malformed"},
                {"'<f4', 'shape': ()} x", "malformed"},
                {"'<f4', 'shape': (4294967296, 4294967296, 0)}", "too large"},
                {"'<f4', 'shape': (250,)}", "truncated"},
                {"'', 'shape': ()}", "dtype '' is not supported"}})
    EXPECT_THAT(npy(start + rest).status().message(), HasSubstr(message)) << rest;
}

TEST(Npy, RefusesEveryPrefixOfAFile) {
  const std::string file = npyHeader(abi::kI16, Shape{3}) + "123456";
  EXPECT_TRUE(parseNpy(file, std::ssize(file)).ok());
  for (int64_t size = 1; size < std::ssize(file); ++size)
    EXPECT_THAT(parseNpy(file.substr(0, size), size).status().message(), HasSubstr("truncated"));
}

TEST(Safetensors, ReadsEscapesAndSkipsWhatItDoesNotKnow) {
  const auto arrays = safetensors(R"({"__metadata__": {"format": "pt"},
      "w\u00e9\ud83d\ude00\"": {"shape": [2], "dtype": "BF16", "data_offsets": [4, 8], "x": [1.5, null]},
      "tiny": {"dtype": "F8_E8M0", "shape": [], "data_offsets": [0, 1]}}  )");
  ASSERT_TRUE(arrays.ok()) << arrays.status();
  EXPECT_EQ(arrays->at("w\xc3\xa9\xf0\x9f\x98\x80\"")->type, abi::kBF16);
  EXPECT_THAT(arrays->at("tiny").status().message(), HasSubstr("F8_E8M0"));
}

TEST(Safetensors, RefusesBadHeaders) {
  const std::string tensor = R"("w": {"dtype": "F32", "shape": [], "data_offsets": [0, 4]})";
  for (const std::string &json :
       {std::string(), "{" + tensor + "," + tensor + "}", std::string(R"({"w": {"dtype": "F32"}})"),
        R"({"__metadata__": )" + std::string(100'000, '[')})
    EXPECT_THAT(safetensors(json).status().message(), HasSubstr("malformed"));
  for (const auto &[offsets, message] :
       Refusals{{"[0, 3]", "do not span"}, {"[8, 0]", "do not span"}, {"[996, 1004]", "truncated"}})
    EXPECT_THAT(
        safetensors(R"({"w": {"dtype": "F32", "shape": [2], "data_offsets": )" + offsets + "}}")
            ->at("w")
            .status()
            .message(),
        HasSubstr(message));
  EXPECT_FALSE(safetensorsHeaderSize(std::string(8, '\xff'), kFileSize).ok());
}

} // namespace
} // namespace strew::run
