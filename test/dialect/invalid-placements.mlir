// RUN: strew-opt %s --split-input-file --verify-diagnostics

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<12x8xf32>) {
  // expected-error @below {{expected a placement: replicate, shard, partial, split or ?}}
  %y = strew.redistribute %a to <@mesh, [broadcast]> : tensor<12x8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<12x8xf32>) {
  // expected-error @below {{expected a combiner: sum, max, min or prod}}
  %y = strew.redistribute %a to <@mesh, [partial(avg)]> : tensor<12x8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<12x8xf32>) {
  // expected-error @below {{expected 'groups' or 'unit', once each}}
  %y = strew.redistribute %a to <@mesh, [shard(0, groups = 2, groups = 2)]> : tensor<12x8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<12x8xf32>) {
  // expected-error @below {{a placement has groups or a unit, not both}}
  %y = strew.redistribute %a to <@mesh, [shard(0, groups = 3, unit = 2)]> : tensor<12x8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<12x8xf32>) {
  // expected-error @below {{must be between 1 and 2^40}}
  %y = strew.redistribute %a to <@mesh, [shard(0, groups = 0)]> : tensor<12x8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<12x8xf32>) {
  // expected-error @below {{must be between 1 and 2^40}}
  %y = strew.redistribute %a to <@mesh, [shard(0, unit = -2)]> : tensor<12x8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<12x8xf32>) {
  // expected-error @below {{dimension 4294967296 is out of range}}
  %y = strew.redistribute %a to <@mesh, [shard(4294967296)]> : tensor<12x8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<12x8xf32>) {
  // expected-error @below {{a split cannot hold a split}}
  %y = strew.redistribute %a to <@mesh, [split(4: split(4: shard(0)))]> : tensor<12x8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<12x8xf32>) {
  // expected-error @below {{a split needs one size for each of its parts}}
  %y = strew.redistribute %a to <@mesh, [split()]> : tensor<12x8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<12x8xf32>) {
  // expected-error @below {{the sizes of a split must multiply to 4, the size of axis 'x'}}
  %y = strew.redistribute %a to <@mesh, [split(2: shard(0), 3: shard(1))]> : tensor<12x8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<12x8xf32>) {
  // expected-error @below {{needs one placement for each axis of mesh @mesh, which has 1, but gives 2}}
  %y = strew.redistribute %a to <@mesh, [shard(0), shard(1)]> : tensor<12x8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<12x8xf32>) {
  // expected-error @below {{shard(2) is out of range for a tensor of rank 2}}
  %y = strew.redistribute %a to <@mesh, [shard(2)]> : tensor<12x8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<12x8xf32>) {
  // expected-error @below {{shard(-3) is out of range for a tensor of rank 2}}
  %y = strew.redistribute %a to <@mesh, [shard(-3)]> : tensor<12x8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<12x8xf32>) {
  // expected-error @below {{cannot divide size 12 into 5 groups of 4 equal chunks}}
  %y = strew.redistribute %a to <@mesh, [shard(0, groups = 5)]> : tensor<12x8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<12x8xf32>) {
  // expected-error @below {{cannot divide size 12 into 2 groups of 4 equal chunks}}
  %y = strew.redistribute %a to <@mesh, [shard(0, groups = 2)]> : tensor<12x8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<12x8xf32>) {
  // expected-error @below {{has groups that add up to 8, not to size 12}}
  %y = strew.redistribute %a to <@mesh, [shard(0, groups = [4, 4])]> : tensor<12x8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<?x8xf32>) {
  // expected-error @below {{has groups, which need a static size}}
  %y = strew.redistribute %a to <@mesh, [shard(0, groups = 3)]> : tensor<?x8xf32>
  return
}

// -----

strew.mesh @mesh [x = 2, y = 2]
func.func @f(%a: tensor<12x8xf32>) {
  // expected-error @below {{one sharding has one combiner, but partial(max) is a second}}
  %y = strew.redistribute %a to <@mesh, [partial(sum), partial(max)]> : tensor<12x8xf32>
  return
}

// -----

strew.mesh @mesh [x = 4]
func.func @f(%a: tensor<4xcomplex<f32>>) {
  // expected-error @below {{complex numbers have no max or min}}
  %y = strew.redistribute %a to <@mesh, [partial(max)]> : tensor<4xcomplex<f32>>
  return
}

// -----

func.func @f(%a: tensor<4xf32>) {
  // expected-error @below {{@other does not name a strew.mesh}}
  %y = strew.redistribute %a to <@other, [replicate]> : tensor<4xf32>
  return
}
