// RUN: %exits 1 cudnn-opt %s --split-input-file | filecheck %s

// The inference rules' refusals.

cudnn.graph @main(%s: !cudnn.size<4>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.pointwise: takes and returns tensors
  %y = cudnn.pointwise(%s) {mode = "neg"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], c64>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.pointwise: cannot compute on c64
  %y = cudnn.pointwise(%x) {mode = "neg"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.pointwise: the result is declared as [5], but is [4]
  %y = cudnn.pointwise(%x) {mode = "neg"} : !cudnn.tensor<[5], f32>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.pointwise: the result is declared as c64, but is f32
  %y = cudnn.pointwise(%x) {mode = "cast"} : !cudnn.tensor<*, c64>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.reshape: the result is declared as f16, but is f32
  %y = cudnn.reshape(%x) {shape = [4]} : !cudnn.tensor<*, f16>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.reshape: f32[4] does not have the elements of [5]
  %y = cudnn.reshape(%x) {shape = [5]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.reshape: sizes and strides lie between 0 and 2**63, and -2 does not
  %y = cudnn.reshape(%x) {shape = [-2, -2]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 6], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.permute: 'order' needs 2 entries, not 1
  %y = cudnn.permute(%x) {order = [0]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 6], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.permute: axes [0, 0] must be distinct and below the rank, 2
  %y = cudnn.permute(%x) {order = [0, 0]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.broadcast: the source is f32[4], which does not broadcast to [8]
  %y = cudnn.broadcast(%x) {shape = [8]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.slice: 'start' needs 1 entries, not 0
  %y = cudnn.slice(%x) {start = [], shape = [1], step = [1]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.slice: the slice leaves f32[4] on axis 0
  %y = cudnn.slice(%x) {start = [0], shape = [3], step = [2]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main<n>(%x: !cudnn.tensor<[n], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.slice: the slice leaves f32[n] on axis 0
  %y = cudnn.slice(%x) {start = [1], shape = [n], step = [1]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.slice: the slice leaves f32[4] on axis 0
  %y = cudnn.slice(%x) {start = [-1], shape = [1], step = [1]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.pointwise: add takes 2 operand(s), not 1
  %y = cudnn.pointwise(%x) {mode = "add"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], i32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.pointwise: exp computes in float, not in i32
  %y = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>, %z: !cudnn.tensor<[1, 4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.pointwise: operands must have one rank, but are f32[4] and f32[1, 4]
  %y = cudnn.pointwise(%x, %z) {mode = "add"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main<m, n>(%x: !cudnn.tensor<[m], f32>, %z: !cudnn.tensor<[n], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.pointwise: f32[m] and f32[n] differ on axis 0
  %y = cudnn.pointwise(%x, %z) {mode = "add"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main() {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.constant: cannot make a c64
  %y = cudnn.constant() {value = 0, shape = [], dtype = c64} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main() {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.constant: 0.5 is no i32
  %y = cudnn.constant() {value = 0.5, shape = [], dtype = i32} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main() {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.constant: nan is no bool
  %y = cudnn.constant() {value = nan, shape = [], dtype = bool} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main() {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.iota: axes [1] must be distinct and below the rank, 1
  %y = cudnn.iota() {shape = [4], axis = 1} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.concatenate: axes [1] must be distinct
  %y = cudnn.concatenate(%x) {axis = 1} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 6], f32>, %z: !cudnn.tensor<[4, 5], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.concatenate: f32[4, 6] and f32[4, 5] may differ only on axis 0
  %y = cudnn.concatenate(%x, %z) {axis = 0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.pad: 'low' needs 1 entries, not 0
  %y = cudnn.pad(%x) {low = [], high = [0]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.pad: 'high' needs 1 entries, not 0
  %y = cudnn.pad(%x) {low = [0], high = []} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], i32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.pad: 0.5 is no i32
  %y = cudnn.pad(%x) {low = [0], high = [1], value = 0.5} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], i64>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.pad: 9223372036854775808 is no i64
  %y = cudnn.pad(%x) {low = [0], high = [1], value = 9223372036854775808} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 6], f32>, %i: !cudnn.tensor<[2], i64>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.gather: f32[4, 6] needs one index per axis, not 1
  %y = cudnn.gather(%x, %i) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.gather: an index must be an integer tensor, not f32[4]
  %y = cudnn.gather(%x, %x) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>, %i: !cudnn.tensor<[2], i64>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.scatter: an index is i64[2], which does not broadcast to [4]
  %y = cudnn.scatter(%x, %x, %i) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>, %i: !cudnn.tensor<[2], i64>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.scatter: f32[4] and i64[2] must have one dtype
  %y = cudnn.scatter(%x, %i, %i) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f16>, %i: !cudnn.tensor<[4], i64>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.scatter: sums need 32 bits or more
  %y = cudnn.scatter(%x, %x, %i) {add = true} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.reduce: axes [1] must be distinct
  %y = cudnn.reduce(%x) {axes = [1], mode = "sum"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], bool>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.reduce: needs numbers; cast bool[4] first
  %y = cudnn.reduce(%x) {axes = [0], mode = "sum"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], i32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.reduce: a mean needs floats, not i32[4]
  %y = cudnn.reduce(%x) {axes = [0], mode = "mean"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[0], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.reduce: an empty row has no max
  %y = cudnn.reduce(%x) {axes = [0], mode = "max"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.softmax: axes [1] must be distinct
  %y = cudnn.softmax(%x) {axes = [1]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], i32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.softmax: needs a float tensor, not i32[4]
  %y = cudnn.softmax(%x) {axes = [0]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.softmax: 'log' and 'safe' exclude each other
  %y = cudnn.softmax(%x) {axes = [0], log = true, safe = true} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 6], f32>, %g: !cudnn.tensor<[6], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.rms_norm: scale is f32[6], which does not broadcast to [4, 6]
  %y = cudnn.rms_norm(%x, scale = %g) {axes = [1], epsilon = 0.1} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 6], f32>, %z: !cudnn.tensor<[6, 4], f16>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.matmul: f32[4, 6] and f16[6, 4] must have one numeric dtype
  %y = cudnn.matmul(%x, %z) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 4], bool>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.matmul: bool[4, 4] and bool[4, 4] must have one numeric dtype
  %y = cudnn.matmul(%x, %x) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 6], f32>, %z: !cudnn.tensor<[6], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.matmul: f32[4, 6] and f32[6] must have one rank
  %y = cudnn.matmul(%x, %z) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.matmul: needs matrices, not f32[4]
  %y = cudnn.matmul(%x, %x) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 6], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.matmul: the columns of f32[4, 6] must match the rows of f32[4, 6]
  %y = cudnn.matmul(%x, %x) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[2, 4, 4], f32>, %z: !cudnn.tensor<[3, 4, 4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.matmul: f32[2, 4, 4] and f32[3, 4, 4] differ on axis 0
  %y = cudnn.matmul(%x, %z) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 4], f32>, %b: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.matmul: the bias is f32[4], which does not broadcast to [4, 4]
  %y = cudnn.matmul(%x, %x, bias = %b) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>, %w: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.conv_fprop: needs an [N, C, ...] image with 1 to 3 spatial axes, not f32[4]
  %y = cudnn.conv_fprop(%x, %w) {stride = [1], dilation = [1], pad_low = [0], pad_high = [0]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[1, 1, 8], f32>, %w: !cudnn.tensor<[1, 1, 3], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.conv_fprop: 'stride' needs 1 entries, not 2
  %y = cudnn.conv_fprop(%x, %w) {stride = [1, 1], dilation = [1, 1], pad_low = [0, 0], pad_high = [0, 0]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[1, 1, 2], f32>, %w: !cudnn.tensor<[1, 1, 3], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.conv_fprop: the window [3] is larger than the padded f32[1, 1, 2]
  %y = cudnn.conv_fprop(%x, %w) {stride = [1], dilation = [1], pad_low = [0], pad_high = [0]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[1, 4, 8], f32>, %w: !cudnn.tensor<[3, 2, 3], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.conv_fprop: the channels of f32[1, 4, 8] do not fit the filter f32[3, 2, 3] in 2 group(s)
  %y = cudnn.conv_fprop(%x, %w) {stride = [1], dilation = [1], pad_low = [0], pad_high = [0], groups = 2} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[1, 1, 8], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.pool: 'window' needs 1 entries, not 2
  %y = cudnn.pool(%x) {stride = [1], dilation = [1], pad_low = [0], pad_high = [0], mode = "max", window = [2, 2]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[1, 1, 8], i32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.pool: needs a float image, not i32[1, 1, 8]
  %y = cudnn.pool(%x) {stride = [1], dilation = [1], pad_low = [0], pad_high = [0], mode = "max", window = [2]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[1, 4, 8, 16], f16>, %k: !cudnn.tensor<[8, 16], f16>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.sdpa: k must be [batch, heads, sequence, head dim], not f16[8, 16]
  %y = cudnn.sdpa(%q, %k, %k) {scale = 1.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[1, 4, 8, 16], f16>, %v: !cudnn.tensor<[1, 4, 8, 16], f32>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.sdpa: q, k and v must have one float dtype
  %y = cudnn.sdpa(%q, %q, %v) {scale = 1.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[1, 4, 8, 16], f16>, %v: !cudnn.tensor<[1, 4, 9, 16], f16>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.sdpa: v is f16[1, 4, 9, 16], and there are 8 keys
  %y = cudnn.sdpa(%q, %q, %v) {scale = 1.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[1, 4, 8, 16], f16>, %k: !cudnn.tensor<[1, 4, 8, 32], f16>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.sdpa: f16[1, 4, 8, 16] and f16[1, 4, 8, 32] differ in batch or head dim
  %y = cudnn.sdpa(%q, %k, %k) {scale = 1.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[1, 4, 8, 16], f16>, %k: !cudnn.tensor<[1, 3, 8, 16], f16>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.sdpa: the heads of f16[1, 4, 8, 16] must be a multiple of those of f16[1, 3, 8, 16]
  %y = cudnn.sdpa(%q, %k, %k) {scale = 1.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[1, 4, 8, 16], f16>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.sdpa: the bias is f16[1, 4, 8, 16], which does not broadcast to [1, 4, 8, 8]
  %y = cudnn.sdpa(%q, %q, %q, bias = %q) {scale = 1.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[1, 4, 8, 16], f16>, %m: !cudnn.tensor<[1, 1, 8, 8], f16>) {
  // CHECK: error: invalid: {{.*}}errors_tensor_ops.mlir:[[# @LINE + 1]]: cudnn.sdpa: the mask must be a bool tensor
  %y = cudnn.sdpa(%q, %q, %q, mask = %m) {scale = 1.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}
