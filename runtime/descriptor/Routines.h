// The routines that compiled code may ask a library for: their names, operands and options. An
// operand in brackets is optional.

#ifndef STREW_RUNTIME_DESCRIPTOR_ROUTINES_H
#define STREW_RUNTIME_DESCRIPTOR_ROUTINES_H

#include <cstdint>

namespace strew::abi::routines {

/// On a GPU, the bytes to which every operand's first element is aligned.
inline constexpr int64_t kOperandAlignment = 16;

// y[n, p, g * F + f] = sum over t and c of
//                      x[n, p * strides + t * dilations - padding, g * C + c] * w[g * F + f, t, c]
//
// with 1 to 3 dimensions of positions p and of taps t, and 0 outside x. The options are `groups`,
// and `strides`, `dilations` and `padding` for each of those dimensions. As much padding after x as
// before it gives just y's positions. With `tf32`, f32 may be multiplied as TF32. The operands are
// always x, w and y, which are dense and of one type. On the CPU, w may be so in any order.

/// Gives y.
inline constexpr char kConvolution[] = "convolution";
/// Gives the gradient of x in x, from that of y in y.
inline constexpr char kConvolutionImageGradient[] = "convolution_image_gradient";
/// Gives the gradient of w in w, from that of y in y.
inline constexpr char kConvolutionFilterGradient[] = "convolution_filter_gradient";

// q [B, H, queries, D], k [B, K, keys, D], v [B, K, keys, E] and o [B, H, queries, E] are f16 or
// bf16, with a last stride of 1 and the others aligned. K divides H. `log_sum_exp` [B, H, queries,
// 1] is f32 and dense. A score is `scale` (a double's bits) times q k, plus [bias], which is dense
// [1 or B, 1 or H, queries, keys] in q's type. With `causal`, query i sees only the keys j <= i +
// d, and with `window` too only j > i + d - window. d is 0, or with `from_end` the number of keys
// less that of queries. [query_lengths] and [key_lengths], i32 [B, 1, 1, 1], come together, and
// replace those two numbers for each batch. Every query must see some key.

/// Gives o and [log_sum_exp].
inline constexpr char kAttention[] = "attention";
/// Takes o, log_sum_exp and o's gradient `do` too, and gives dq, dk and dv. The target `scratch`
/// is of bytes, and a library declines what needs more.
inline constexpr char kAttentionGradient[] = "attention_gradient";

/// y [m, n] = [scale] times the product of lhs [m, k] and the transpose of rhs [n, k], which are
/// 8-bit floats. `scale` is one f32. All have a last stride of 1, and the other aligned.
inline constexpr char kScaledProduct[] = "scaled_product";

/// y [m, n] = each row of lhs [m, k] times the transpose of its group's rhs [groups, n, k].
/// `starts`, i32 [groups], has each group's first row: it begins with 0, never falls and never
/// passes m, where the last group ends. All are dense and row-major.
inline constexpr char kGroupedProduct[] = "grouped_product";

} // namespace strew::abi::routines

#endif // STREW_RUNTIME_DESCRIPTOR_ROUTINES_H
