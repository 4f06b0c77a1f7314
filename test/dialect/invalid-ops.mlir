// RUN: strew-opt %s --split-input-file --verify-diagnostics

func.func @f(%a: tensor<2x2xf32>) {
  // expected-error @below {{a stride order must give each of the tensor's 2 dimensions its own place}}
  %y = strew.stride_order %a [0, 0] : tensor<2x2xf32>
  return
}

// -----

func.func @f(%a: tensor<f32>, %b: tensor<f32>) {
  // expected-error @below {{needs operands of rank 1 or more}}
  %y = strew.matmul %a, %a : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>, %b: tensor<4x5xf32>) {
  // expected-error @below {{contracts size 3 with size 4}}
  %y = strew.matmul %a, %b : (tensor<2x3xf32>, tensor<4x5xf32>) -> tensor<2x5xf32>
  return
}

// -----

func.func @f(%a: tensor<2x4x4xf32>, %b: tensor<3x4x4xf32>) {
  // expected-error @below {{cannot broadcast batch sizes 2 and 3}}
  %y = strew.matmul %a, %b : (tensor<2x4x4xf32>, tensor<3x4x4xf32>) -> tensor<3x4x4xf32>
  return
}

// -----

func.func @f(%a: tensor<2x3xf32>, %b: tensor<3xf32>) {
  // expected-error @below {{gives 'tensor<2xf32>', not 'tensor<2x1xf32>'}}
  %y = strew.matmul %a, %b : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x1xf32>
  return
}

// -----

func.func @f(%a: tensor<2x2xf32>, %b: tensor<2x2xf16>) {
  // expected-error @below {{needs operands of one element type}}
  %y = strew.matmul %a, %b : (tensor<2x2xf32>, tensor<2x2xf16>) -> tensor<2x2xf32>
  return
}

// -----

func.func @f(%a: tensor<2x2xf32>, %b: tensor<2x2xf32>) {
  // expected-error @below {{cannot give 'f16' from 'f32'}}
  %y = strew.matmul %a, %b : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf16>
  return
}

// -----

func.func @f(%a: tensor<2xf32>, %b: tensor<2xf32>) {
  // expected-error @below {{needs an explicit output, after '->'}}
  %y = strew.einsum "i,i" %a, %b : (tensor<2xf32>, tensor<2xf32>) -> tensor<f32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>) {
  // expected-error @below {{has 1 operands, but its equation has 2}}
  %y = strew.einsum "i,i->" %a : (tensor<2xf32>) -> tensor<f32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>) {
  // expected-error @below {{names dimensions by letters alone, not by '.'}}
  %y = strew.einsum "...i->i" %a : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>) {
  // expected-error @below {{'ij' does not have the rank of}}
  %y = strew.einsum "ij->i" %a : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>) {
  // expected-error @below {{output letter 'j' must occur in an operand, and once in the output}}
  %y = strew.einsum "i->j" %a : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>) {
  // expected-error @below {{output letter 'i' must occur in an operand, and once in the output}}
  %y = strew.einsum "i->ii" %a : (tensor<2xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>, %b: tensor<3xf32>) {
  // expected-error @below {{letter 'i' has sizes 2 and 3}}
  %y = strew.einsum "i,i->" %a, %b : (tensor<2xf32>, tensor<3xf32>) -> tensor<f32>
  return
}

// -----

func.func @f(%a: tensor<6xf32>) {
  // expected-error @below {{the numbers of elements differ}}
  %y = strew.view %a : (tensor<6xf32>) -> tensor<4x2xf32>
  return
}

// -----

func.func @f(%a: tensor<?x4xf32>) {
  // expected-error @below {{the numbers of elements differ}}
  %y = strew.view %a : (tensor<?x4xf32>) -> tensor<6xf32>
  return
}

// -----

func.func @f(%a: tensor<4294967296x4294967296xf32>) {
  // expected-error @below {{has more than 2^56 elements}}
  %y = strew.view %a : (tensor<4294967296x4294967296xf32>) -> tensor<0xf32>
  return
}

// -----

func.func @f(%a: tensor<?xf32>, %n: index) {
  // expected-error @below {{needs one size for each of the result's 2 dynamic dimensions}}
  %y = strew.view %a sizes(%n) : (tensor<?xf32>) -> tensor<?x?xf32>
  return
}

// -----

func.func @f(%a: tensor<?xf32>) {
  // expected-error @below {{needs 'sizes', since the result has several dynamic dimensions}}
  %y = strew.view %a : (tensor<?xf32>) -> tensor<?x?xf32>
  return
}

// -----

func.func @f(%a: tensor<0xf32>) {
  // expected-error @below {{needs 'sizes', since an empty result's dynamic size cannot be inferred}}
  %y = strew.view %a : (tensor<0xf32>) -> tensor<?x0xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>) {
  // expected-error @below {{must keep the element type}}
  %y = strew.repeat %a : (tensor<2xf32>) -> tensor<4xf16>
  return
}

// -----

func.func @f(%a: tensor<1x2xf32>) {
  // expected-error @below {{cannot drop dimensions}}
  %y = strew.repeat %a : (tensor<1x2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>) {
  // expected-error @below {{dimension 0 must be dynamic in both the input and the result, or in neither}}
  %y = strew.repeat %a : (tensor<2xf32>) -> tensor<?xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>) {
  // expected-error @below {{size 3 of dimension 0 is not a multiple of the input's 2}}
  %y = strew.repeat %a : (tensor<2xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>) {
  // expected-error @below {{needs complex elements in}}
  %y = strew.view_as_real %a : (tensor<2xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @f(%a: tensor<4x3xf32>) {
  // expected-error @below {{are a 'tensor<4x2xf32>', not a 'tensor<4x3xf32>'}}
  %y = strew.view_as_complex %a : (tensor<4x3xf32>) -> tensor<4xcomplex<f32>>
  return
}

// -----

func.func @f() {
  // expected-error @below {{needs at least one operand}}
  %y = strew.cat dim = 0 : () -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<0xf32>) {
  // expected-error @below {{of skipped operands alone must give a tensor of rank 1 and size 0}}
  %y = strew.cat %a dim = 0 : (tensor<0xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>) {
  // expected-error @below {{dim -2 is out of range for a tensor of rank 1}}
  %y = strew.cat %a dim = -2 : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>, %b: tensor<2x1xf32>) {
  // expected-error @below {{operand 1 must have the result's rank and elements}}
  %y = strew.cat %a, %b dim = 0 : (tensor<2xf32>, tensor<2x1xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%a: tensor<2x2xf32>, %b: tensor<2x3xf32>) {
  // expected-error @below {{operand 1 has size 3 in dimension 1, not 2}}
  %y = strew.cat %a, %b dim = 0 : (tensor<2x2xf32>, tensor<2x3xf32>) -> tensor<4x2xf32>
  return
}

// -----

func.func @f(%a: tensor<2xf32>, %b: tensor<2xf32>) {
  // expected-error @below {{the operands add up to 4 in dimension 0, not to 5}}
  %y = strew.cat %a, %b dim = 0 : (tensor<2xf32>, tensor<2xf32>) -> tensor<5xf32>
  return
}

// -----

func.func @f() {
  // expected-error @below {{needs at least one operand}}
  "strew.barrier"() : () -> ()
  return
}
