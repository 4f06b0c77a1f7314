// One training step of y = tanh(x W1) W2', for the loss |y - target|^2 / 2, in mixed precision.
//
// The f32 weights and Adam's moments are split over both axes (FSDP and tensor parallelism) and
// updated in place. The weights are gathered as bf16 for the forward pass and dropped; the barrier
// makes the backward pass gather them again, instead of keeping the first copies alive.
//
//   ./dev run examples/adam_step.mlir --check

strew.mesh @mesh [dp = 2, tp = 4]

#by_batch = #strew.sharding<@mesh, [shard(0), replicate]>
#stored = #strew.sharding<@mesh, [shard(0), shard(1)]>

// 512 examples, 64 features and 512 hidden features.
!batch = tensor<512x64xbf16>
!hidden = tensor<512x512xbf16>
!state = tensor<64x512xf32>
!weight = tensor<64x512xbf16>

func.func @main(
    %x: !batch {strew.sharding = #by_batch},
    %target: !batch {strew.sharding = #by_batch},
    %step: i32,  // How many steps came before this one.
    %w1: !state {strew.sharding = #stored},
    %m1: !state {strew.sharding = #stored},
    %r1: !state {strew.sharding = #stored},
    %w2: !state {strew.sharding = #stored},
    %m2: !state {strew.sharding = #stored},
    %r2: !state {strew.sharding = #stored})
    -> (!batch {strew.sharding = #by_batch},  // The gradient of x, for an earlier layer.
        !state {strew.alias = 3}, !state {strew.alias = 4}, !state {strew.alias = 5},
        !state {strew.alias = 6}, !state {strew.alias = 7}, !state {strew.alias = 8}) {
  %forward1 = call @gather(%w1) : (!state) -> !weight
  %forward2 = call @gather(%w2) : (!state) -> !weight
  %z = strew.matmul %x, %forward1 : (!batch, !weight) -> !hidden
  %h = math.tanh %z : !hidden
  %y = strew.einsum "bh,dh->bd" %h, %forward2 : (!hidden, !weight) -> !batch
  %error = arith.subf %y, %target : !batch

  %dy, %later1, %later2 = strew.barrier %error, %w1, %w2 : !batch, !state, !state

  %backward2 = call @gather(%later2) : (!state) -> !weight
  %dh = strew.matmul %dy, %backward2 : (!batch, !weight) -> !hidden
  %one = arith.constant dense<1.0> : !hidden
  %squared = arith.mulf %h, %h : !hidden
  %slope = arith.subf %one, %squared : !hidden
  %dz = arith.mulf %dh, %slope : !hidden
  %backward1 = call @gather(%later1) : (!state) -> !weight
  %dx = strew.einsum "bh,dh->bd" %dz, %backward1 : (!hidden, !weight) -> !batch
  %g1 = strew.einsum "bd,bh->dh" %x, %dz : (!batch, !hidden) -> !state
  %g2 = strew.einsum "bd,bh->dh" %dy, %h : (!batch, !hidden) -> !state

  %new1:3 = call @adam(%later1, %m1, %r1, %g1, %step)
      : (!state, !state, !state, !state, i32) -> (!state, !state, !state)
  %new2:3 = call @adam(%later2, %m2, %r2, %g2, %step)
      : (!state, !state, !state, !state, i32) -> (!state, !state, !state)
  return %dx, %new1#0, %new1#1, %new1#2, %new2#0, %new2#1, %new2#2
      : !batch, !state, !state, !state, !state, !state, !state
}

func.func private @gather(%w: !state) -> !weight {
  %narrow = arith.truncf %w : !state to !weight
  %gathered = strew.redistribute %narrow to <@mesh, [replicate, shard(1)]> : !weight
  return %gathered : !weight
}

// Adam with a rate of 0.001 and decays of 0.9 and 0.999. %m is the gradient's moving mean, and %r
// the root of its moving mean square. Returns the new %w, %m and %r.
func.func private @adam(%w: !state, %m: !state, %r: !state, %g: !state, %step: i32)
    -> (!state, !state, !state) {
  %m_decay = arith.constant 0.9 : f32
  %v_decay = arith.constant 0.999 : f32
  %v = arith.mulf %r, %r : !state
  %squared = arith.mulf %g, %g : !state
  %new_m, %mean = call @average(%m, %g, %m_decay, %step)
      : (!state, !state, f32, i32) -> (!state, !state)
  %new_v, %variance = call @average(%v, %squared, %v_decay, %step)
      : (!state, !state, f32, i32) -> (!state, !state)
  %rate = arith.constant dense<1.0e-3> : !state
  %epsilon = arith.constant dense<1.0e-8> : !state
  %deviation = math.sqrt %variance : !state
  %divisor = arith.addf %deviation, %epsilon : !state
  %direction = arith.divf %mean, %divisor : !state
  %change = arith.mulf %rate, %direction : !state
  %new_w = arith.subf %w, %change : !state
  %new_r = math.sqrt %new_v : !state
  return %new_w, %new_m, %new_r : !state, !state, !state
}

// A moving average after one more sample, and the same without its bias towards zero.
func.func private @average(%old: !state, %sample: !state, %decay: f32, %step: i32)
    -> (!state, !state) {
  %one = arith.constant 1.0 : f32
  %share = arith.subf %one, %decay : f32
  %before = arith.sitofp %step : i32 to f32
  %samples = arith.addf %before, %one : f32
  %bias = math.powf %decay, %samples : f32
  %seen = arith.subf %one, %bias : f32
  %decays = tensor.splat %decay : !state
  %shares = tensor.splat %share : !state
  %divisor = tensor.splat %seen : !state
  %kept = arith.mulf %decays, %old : !state
  %added = arith.mulf %shares, %sample : !state
  %new = arith.addf %kept, %added : !state
  %unbiased = arith.divf %new, %divisor : !state
  return %new, %unbiased : !state, !state
}
