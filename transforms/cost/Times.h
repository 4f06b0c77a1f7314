// How long one collective, product, attention or kernel takes on a machine. The search's prices and
// the timeline are both built from these. They are pure, and cheap enough to call for every
// candidate of every op.
//
// On [dp = 4, tp = 8] with nodes of 8 ranks, a gather of 1 MiB over dp takes
//
//   collectiveSeconds(hardware, CollectiveKind::AllGather, 1 << 20, Group::of(hardware, mesh, dp))
//
// where the group has 4 ranks on 4 nodes, one on each.

#ifndef STREW_TRANSFORMS_COST_TIMES_H
#define STREW_TRANSFORMS_COST_TIMES_H

#include "layout/Mesh.h"
#include "layout/Transfer.h"
#include "transforms/cost/Hardware.h"

#include "mlir/IR/Types.h"

#include <cstdint>

namespace mlir::strew {

/// The ranks of one collective, and how they lie over nodes.
struct Group {
  int64_t size = 1;
  int64_t nodes = 1;
  /// The slowest link between two of them.
  Link link;
  /// Whether `link` is one that the profile gives for an axis by name.
  bool hasOwnLink = false;

  static Group of(const Hardware &hardware, const ::strew::Mesh &mesh, const ::strew::Axes &axes);

  double ranksPerNode() const { return static_cast<double>(size) / static_cast<double>(nodes); }
};

/// The time on the wire. `bytes` is a rank's larger buffer. For an exchange, which includes a send
/// to one rank, it is the most that a rank sends or receives.
double collectiveSeconds(const Hardware &hardware, ::strew::CollectiveKind kind, double bytes,
                         const Group &group);

/// `batch` products of an m x k by a k x n matrix. A size may be the ranks' mean.
struct ProductSizes {
  double batch = 1;
  double m = 1;
  double n = 1;
  double k = 1;

  double flops() const { return 2 * batch * m * n * k; }
};

double productSeconds(const Hardware &hardware, const ProductSizes &sizes, Type element);

struct AttentionSizes {
  /// Sequences times heads of keys.
  double batch = 1;
  /// The heads of queries that share a head of keys.
  double group = 1;
  double queries = 1;
  double keys = 1;
  double keyFeatures = 1;
  double valueFeatures = 1;
  /// The share of the scores that the mask leaves: about a half if it is causal.
  double visible = 1;
  /// The gradient makes the scores again, and so has five products in place of two.
  bool isGradient = false;

  double scores() const { return batch * group * queries * keys; }
  /// With the scores that the mask hides.
  double flops() const {
    return 2 * scores() *
           (isGradient ? 3 * keyFeatures + 2 * valueFeatures : keyFeatures + valueFeatures);
  }
};

double attentionSeconds(const Hardware &hardware, const AttentionSizes &sizes, Type element);

/// One kernel or copy that reads and writes `bytes` in all, and does `operations` simple steps of
/// arithmetic on single elements. One that does nothing is not launched.
double kernelSeconds(const Hardware &hardware, double bytes, double operations = 0);

} // namespace mlir::strew

#endif // STREW_TRANSFORMS_COST_TIMES_H
