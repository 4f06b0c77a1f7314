// One Llama decoder block on eight ranks: the batch is split two ways; the heads and hidden
// features, and between the layers the tokens, four ways. Only the signature is annotated. strew
// places the rest, and adds an all-gather before each of the two layers and a reduce-scatter after.
//
//   ./dev run examples/llama_block.mlir --check

strew.mesh @mesh [dp = 2, tp = 4]

#by_token = #strew.sharding<@mesh, [shard(0), shard(1)]>
#by_column = #strew.sharding<@mesh, [replicate, shard(1)]>
#by_row = #strew.sharding<@mesh, [replicate, shard(0)]>
#whole = #strew.sharding<@mesh, [replicate, replicate]>

// 2 sequences of 64 tokens, 256 features as 8 heads of 32, and 704 hidden features.
!stream = tensor<2x64x256xf32>
!heads = tensor<2x64x8x32xf32>
!scores = tensor<2x8x64x64xf32>
!hidden = tensor<2x64x704xf32>
!gain = tensor<256xf32>
!square = tensor<256x256xf32>
!up = tensor<256x704xf32>
!down = tensor<704x256xf32>

func.func @main(
    %x: !stream {strew.sharding = #by_token},
    %attention_gain: !gain {strew.sharding = #whole},
    %wq: !square {strew.sharding = #by_column},
    %wk: !square {strew.sharding = #by_column},
    %wv: !square {strew.sharding = #by_column},
    %wo: !square {strew.sharding = #by_row},
    %mlp_gain: !gain {strew.sharding = #whole},
    %w_gate: !up {strew.sharding = #by_column},
    %w_up: !up {strew.sharding = #by_column},
    %w_down: !down {strew.sharding = #by_row})
    -> (!stream {strew.sharding = #by_token}) {
  %h = call @rms_norm(%x, %attention_gain) : (!stream, !gain) -> !stream
  %q = call @project(%h, %wq) : (!stream, !square) -> !heads
  %k = call @project(%h, %wk) : (!stream, !square) -> !heads
  %v = call @project(%h, %wv) : (!stream, !square) -> !heads
  %q_turned = call @rope(%q) : (!heads) -> !heads
  %k_turned = call @rope(%k) : (!heads) -> !heads
  %mixed = call @attention(%q_turned, %k_turned, %v) : (!heads, !heads, !heads) -> !heads
  %merged = strew.view %mixed : (!heads) -> !stream
  %attended = strew.matmul %merged, %wo : (!stream, !square) -> !stream
  %y = arith.addf %x, %attended : !stream

  %n = call @rms_norm(%y, %mlp_gain) : (!stream, !gain) -> !stream
  %gate = strew.matmul %n, %w_gate : (!stream, !up) -> !hidden
  %up = strew.matmul %n, %w_up : (!stream, !up) -> !hidden
  %opened = call @silu(%gate) : (!hidden) -> !hidden
  %gated = arith.mulf %opened, %up : !hidden
  %down = strew.matmul %gated, %w_down : (!hidden, !down) -> !stream
  %z = arith.addf %y, %down : !stream
  return %z : !stream
}

func.func private @rms_norm(%x: !stream, %gain: !gain) -> !stream {
  %squares = strew.einsum "bsd,bsd->bs" %x, %x : (!stream, !stream) -> tensor<2x64xf32>
  %features = arith.constant 256.0 : f32
  %epsilon = arith.constant 1.0e-5 : f32
  %empty = tensor.empty() : !stream
  %y = linalg.generic {
      indexing_maps = [affine_map<(b, s, d) -> (b, s, d)>, affine_map<(b, s, d) -> (b, s)>,
                       affine_map<(b, s, d) -> (d)>, affine_map<(b, s, d) -> (b, s, d)>],
      iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%x, %squares, %gain : !stream, tensor<2x64xf32>, !gain) outs(%empty : !stream) {
  ^bb0(%element: f32, %sum: f32, %weight: f32, %unused: f32):
    %mean = arith.divf %sum, %features : f32
    %padded = arith.addf %mean, %epsilon : f32
    %scale = math.rsqrt %padded : f32
    %normal = arith.mulf %element, %scale : f32
    %weighted = arith.mulf %normal, %weight : f32
    linalg.yield %weighted : f32
  } -> !stream
  return %y : !stream
}

func.func private @project(%x: !stream, %w: !square) -> !heads {
  %flat = strew.matmul %x, %w : (!stream, !square) -> !stream
  %heads = strew.view %flat : (!stream) -> !heads
  return %heads : !heads
}

!pairs = tensor<2x64x8x16x2xf32>
!phasors = tensor<2x64x8x16xcomplex<f32>>

// Turns a head's i-th pair of features by the angle position * 10000^(-i / 16).
func.func private @rope(%x: !heads) -> !heads {
  %pairs = strew.view %x : (!heads) -> !pairs
  %phasors = strew.view_as_complex %pairs : (!pairs) -> !phasors
  %turns = tensor.generate {
  ^bb0(%s: index, %i: index):
    %log_ratio = arith.constant -0.57564627 : f32
    %position = func.call @to_float(%s) : (index) -> f32
    %pair = func.call @to_float(%i) : (index) -> f32
    %exponent = arith.mulf %pair, %log_ratio : f32
    %frequency = math.exp %exponent : f32
    %angle = arith.mulf %position, %frequency : f32
    %cos = math.cos %angle : f32
    %sin = math.sin %angle : f32
    %turn = complex.create %cos, %sin : complex<f32>
    tensor.yield %turn : complex<f32>
  } : tensor<64x16xcomplex<f32>>
  %empty = tensor.empty() : !phasors
  %all_turns = linalg.broadcast ins(%turns : tensor<64x16xcomplex<f32>>) outs(%empty : !phasors)
      dimensions = [0, 2]
  %turned = linalg.mul ins(%phasors, %all_turns : !phasors, !phasors) outs(%empty : !phasors)
      -> !phasors
  %turned_pairs = strew.view_as_real %turned : (!phasors) -> !pairs
  %y = strew.view %turned_pairs : (!pairs) -> !heads
  return %y : !heads
}

func.func private @to_float(%index: index) -> f32 {
  %integer = arith.index_cast %index : index to i32
  %float = arith.sitofp %integer : i32 to f32
  return %float : f32
}

// Causal attention: a token sees itself and the tokens before it.
func.func private @attention(%q: !heads, %k: !heads, %v: !heads) -> !heads {
  %scores = strew.einsum "bqhd,bkhd->bhqk" %q, %k : (!heads, !heads) -> !scores
  %scale = arith.constant 0.17677670 : f32  // 1 / sqrt(32)
  %minus_infinity = arith.constant 0xFF800000 : f32
  %empty = tensor.empty() : !scores
  %masked = linalg.map ins(%scores : !scores) outs(%empty : !scores) (%score: f32) {
    %query = linalg.index 2 : index
    %key = linalg.index 3 : index
    %is_seen = arith.cmpi ule, %key, %query : index
    %scaled = arith.mulf %score, %scale : f32
    %kept = arith.select %is_seen, %scaled, %minus_infinity : f32
    linalg.yield %kept : f32
  }
  %weights = linalg.softmax dimension(3) ins(%masked : !scores) outs(%empty : !scores) -> !scores
  %mixed = strew.einsum "bhqk,bkhd->bqhd" %weights, %v : (!scores, !heads) -> !heads
  return %mixed : !heads
}

// x / (1 + exp(-x))
func.func private @silu(%x: !hidden) -> !hidden {
  %one = arith.constant dense<1.0> : !hidden
  %negated = arith.negf %x : !hidden
  %exp = math.exp %negated : !hidden
  %divisor = arith.addf %one, %exp : !hidden
  %y = arith.divf %x, %divisor : !hidden
  return %y : !hidden
}
