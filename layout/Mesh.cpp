#include "layout/Mesh.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace strew {

int64_t Mesh::rankCount() const { return sizes.empty() ? 1 : axis(0).span(); }

SubAxis Mesh::axis(int index) const {
  int64_t stride = 1;
  for (int later = index + 1; later < axisCount(); ++later)
    stride *= sizes[later];
  return {index, stride, sizes[index]};
}

std::string Mesh::name(const SubAxis &part) const {
  SubAxis whole = axis(part.axis);
  if (part == whole)
    return names[part.axis];
  return names[part.axis] + ":(" + std::to_string(whole.span() / part.span()) + ")" +
         std::to_string(part.size);
}

int64_t groupSize(std::span<const SubAxis> axes) {
  int64_t size = 1;
  for (const SubAxis &axis : axes)
    size *= axis.size;
  return size;
}

std::vector<int64_t> groupOf(std::span<const SubAxis> axes, int64_t rank) {
  std::vector<int64_t> ranks{rank};
  for (const SubAxis &axis : axes) {
    std::vector<int64_t> wider;
    wider.reserve(ranks.size() * axis.size);
    for (int64_t member : ranks)
      for (int64_t coordinate = 0; coordinate < axis.size; ++coordinate)
        wider.push_back(member + (coordinate - axis.coordinate(rank)) * axis.stride);
    ranks = std::move(wider);
  }
  std::ranges::sort(ranks);
  return ranks;
}

Axes spanningAxes(Axes axes) {
  std::erase_if(axes, [](const SubAxis &axis) { return axis.size == 1; });
  std::ranges::sort(axes, [](const SubAxis &a, const SubAxis &b) { return a.span() > b.span(); });
  Axes merged;
  for (SubAxis axis : axes) {
    // Digits with a whole digit between them stay apart; all others of one axis become one.
    while (!merged.empty() && merged.back().axis == axis.axis &&
           (merged.back().stride <= axis.span() || merged.back().stride % axis.span() != 0)) {
      int64_t span = std::lcm(merged.back().span(), axis.span());
      axis.stride = std::gcd(merged.back().stride, axis.stride);
      axis.size = span / axis.stride;
      merged.pop_back();
    }
    merged.push_back(axis);
  }
  return merged;
}

} // namespace strew
