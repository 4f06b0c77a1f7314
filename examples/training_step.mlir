// One step of gradient descent on a two-layer perceptron. Only the batch is annotated: `--auto` places
// the weights, which are updated in place. docs/planning.md shows how its choice follows the memory.

strew.mesh @mesh [gpu = 8]

!batch = tensor<16384x1024xf32>
!hidden = tensor<16384x2048xf32>
!up = tensor<1024x2048xf32>
!down = tensor<2048x1024xf32>
#rows = #strew.sharding<@mesh, [shard(0)]>

func.func @main(%x: !batch {strew.sharding = #rows}, %target: !batch {strew.sharding = #rows},
                %up: !up, %down: !down) -> (!up {strew.alias = 2}, !down {strew.alias = 3}) {
  %before = strew.matmul %x, %up : (!batch, !up) -> !hidden
  %h = math.tanh %before : !hidden
  %y = strew.matmul %h, %down : (!hidden, !down) -> !batch
  %dy = arith.subf %y, %target : !batch

  %dh = strew.einsum "bn,hn->bh" %dy, %down : (!batch, !down) -> !hidden
  %ddown = strew.einsum "bh,bn->hn" %h, %dy : (!hidden, !batch) -> !down
  %down_rate = arith.constant dense<1.0e-3> : !down
  %down_step = arith.mulf %ddown, %down_rate : !down
  %new_down = arith.subf %down, %down_step : !down

  %square = arith.mulf %h, %h : !hidden
  %damped = arith.mulf %dh, %square : !hidden
  %dbefore = arith.subf %dh, %damped : !hidden
  %dup = strew.einsum "bk,bh->kh" %x, %dbefore : (!batch, !hidden) -> !up
  %up_rate = arith.constant dense<1.0e-3> : !up
  %up_step = arith.mulf %dup, %up_rate : !up
  %new_up = arith.subf %up, %up_step : !up
  return %new_up, %new_down : !up, !down
}
