// One step of bf16 decoding through an attention layer. The heads are split four ways and the
// cache's 1,024 slots two ways. The new key and value are written into the caches in place, by the
// ranks that own the slot, and no rank ever sees another's part of a cache.
//
//   ./dev run examples/decode.mlir --check

strew.mesh @mesh [cp = 2, tp = 4]

#whole = #strew.sharding<@mesh, [replicate, replicate]>
#by_slot_and_head = #strew.sharding<@mesh, [shard(2), shard(1)]>
// The columns are Q, K and V side by side, and a rank takes its heads of each.
#by_head = #strew.sharding<@mesh, [replicate, shard(1, groups = 3)]>
#by_row = #strew.sharding<@mesh, [replicate, shard(0)]>

// One token for each of 2 sequences, with 256 features as 8 heads of 32.
!token = tensor<2x256xbf16>
!heads = tensor<2x8x32xbf16>
!qkv = tensor<2x3x8x32xbf16>
!cache = tensor<2x8x1024x32xbf16>
!scores = tensor<2x8x1024xf32>

func.func @main(
    %x: !token {strew.sharding = #whole},
    %position: i64,
    %keys: !cache {strew.sharding = #by_slot_and_head},
    %values: !cache {strew.sharding = #by_slot_and_head},
    %w_qkv: tensor<256x768xbf16> {strew.sharding = #by_head},
    %w_out: tensor<256x256xbf16> {strew.sharding = #by_row})
    -> (!token {strew.sharding = #whole}, !cache {strew.alias = 2}, !cache {strew.alias = 3}) {
  %fused = strew.matmul %x, %w_qkv : (!token, tensor<256x768xbf16>) -> tensor<2x768xbf16>
  %qkv = strew.view %fused : (tensor<2x768xbf16>) -> !qkv
  %q = tensor.extract_slice %qkv[0, 0, 0, 0] [2, 1, 8, 32] [1, 1, 1, 1] : !qkv to !heads
  %k = tensor.extract_slice %qkv[0, 1, 0, 0] [2, 1, 8, 32] [1, 1, 1, 1] : !qkv to !heads
  %v = tensor.extract_slice %qkv[0, 2, 0, 0] [2, 1, 8, 32] [1, 1, 1, 1] : !qkv to !heads

  // Like every index in the source, this is a slot of the whole cache.
  %first = arith.constant 0 : i64
  %last = arith.constant 1023 : i64
  %from_first = arith.maxsi %position, %first : i64
  %clamped = arith.minsi %from_first, %last : i64
  %slot = arith.index_cast %clamped : i64 to index
  %new_keys = tensor.insert_slice %k into %keys[0, 0, %slot, 0] [2, 8, 1, 32] [1, 1, 1, 1]
      : !heads into !cache
  %new_values = tensor.insert_slice %v into %values[0, 0, %slot, 0] [2, 8, 1, 32] [1, 1, 1, 1]
      : !heads into !cache

  %mixed = call @attend(%q, %new_keys, %new_values, %slot)
      : (!heads, !cache, !cache, index) -> !heads
  %merged = strew.view %mixed : (!heads) -> !token
  %y = strew.matmul %merged, %w_out : (!token, tensor<256x256xbf16>) -> !token
  return %y, %new_keys, %new_values : !token, !cache, !cache
}

// Attends to the slots up to and including %last. The softmax is in f32.
func.func private @attend(%q: !heads, %keys: !cache, %values: !cache, %last: index) -> !heads {
  %scores = strew.einsum "bhd,bhsd->bhs" %q, %keys : (!heads, !cache) -> !scores
  %scale = arith.constant 0.17677670 : f32  // 1 / sqrt(32)
  %minus_infinity = arith.constant 0xFF800000 : f32
  %empty = tensor.empty() : !scores
  %masked = linalg.map ins(%scores : !scores) outs(%empty : !scores) (%score: f32) {
    %slot = linalg.index 2 : index
    %is_filled = arith.cmpi ule, %slot, %last : index
    %scaled = arith.mulf %score, %scale : f32
    %kept = arith.select %is_filled, %scaled, %minus_infinity : f32
    linalg.yield %kept : f32
  }
  %weights = linalg.softmax dimension(2) ins(%masked : !scores) outs(%empty : !scores) -> !scores
  %narrow = arith.truncf %weights : !scores to tensor<2x8x1024xbf16>
  %mixed = strew.einsum "bhs,bhsd->bhd" %narrow, %values
      : (tensor<2x8x1024xbf16>, !cache) -> !heads
  return %mixed : !heads
}
