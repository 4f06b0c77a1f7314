#include "runtime/backend/ElfCheck.h"

#include <elf.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <vector>

namespace strew::runtime {
namespace {

bool holds(std::string_view file, uint64_t offset, uint64_t size) {
  return offset <= file.size() && size <= file.size() - offset;
}

/// Empty unless the file holds all of it.
template <typename Row>
std::vector<Row> tableAt(std::string_view file, uint64_t offset, uint64_t size) {
  if (!holds(file, offset, size) || size < sizeof(Row))
    return {};
  std::vector<Row> rows(size / sizeof(Row));
  std::memcpy(rows.data(), file.data() + offset, rows.size() * sizeof(Row));
  return rows;
}

/// Whether a segment maps the section's bytes to its address.
bool isMapped(const Elf64_Shdr &section, std::span<const Elf64_Phdr> segments) {
  return std::ranges::any_of(segments, [&](const Elf64_Phdr &segment) {
    return segment.p_type == PT_LOAD && segment.p_offset <= section.sh_offset &&
           section.sh_offset + section.sh_size <= segment.p_offset + segment.p_filesz &&
           section.sh_addr - segment.p_vaddr == section.sh_offset - segment.p_offset;
  });
}

const char *findFlaw(std::string_view file, const Elf64_Shdr &section,
                     std::span<const Elf64_Phdr> segments) {
  if (section.sh_type == SHT_NOBITS || section.sh_size == 0)
    return section.sh_type == SHT_NULL ? "a section's header is empty" : nullptr;
  if (!holds(file, section.sh_offset, section.sh_size) ||
      ((section.sh_flags & SHF_ALLOC) && !isMapped(section, segments)))
    return "a section lies outside the file or its segments";
  // The longest run in a valid instruction is 8 bytes, and linkers pad code with other bytes.
  const std::string zeros(32, '\0');
  if (((section.sh_flags & SHF_EXECINSTR) || section.sh_type == SHT_RELA ||
       section.sh_type == SHT_STRTAB) &&
      file.substr(section.sh_offset, section.sh_size).find(zeros) != std::string_view::npos)
    return "part of its code or of its tables is zeroed";
  if (section.sh_type == SHT_DYNAMIC) {
    auto tags = tableAt<Elf64_Dyn>(file, section.sh_offset, section.sh_size);
    tags.erase(std::ranges::find(tags, DT_NULL, &Elf64_Dyn::d_tag), tags.end());
    for (const int64_t needed : {DT_RELA, DT_STRTAB, DT_SYMTAB})
      if (std::ranges::count(tags, needed, &Elf64_Dyn::d_tag) == 0)
        return "its table for the loader is incomplete";
  }
  return nullptr;
}

} // namespace

const char *findElfFlaw(std::string_view file) {
  const auto headers = tableAt<Elf64_Ehdr>(file, 0, sizeof(Elf64_Ehdr));
  if (headers.empty())
    return "its header is incomplete";
  const Elf64_Ehdr &header = headers.front();
  const auto segments =
      tableAt<Elf64_Phdr>(file, header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr));
  const auto sections =
      tableAt<Elf64_Shdr>(file, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  if (segments.empty() || sections.empty())
    return "its table of segments or of sections is missing";
  for (const Elf64_Phdr &segment : segments)
    if (segment.p_type == PT_NULL || !holds(file, segment.p_offset, segment.p_filesz))
      return "a segment is missing";
  // The first section is always empty.
  for (const Elf64_Shdr &section : std::span(sections).subspan(1))
    if (const char *flaw = findFlaw(file, section, segments))
      return flaw;
  return nullptr;
}

} // namespace strew::runtime
