// RUN: %exits 1 cudnn-opt %s --split-input-file | filecheck %s

// The refusals of norms, activations, convolutions' gradients, grouped matmuls and numbers passed by value.

cudnn.graph @main(%x: !cudnn.tensor<[4, 8], f16>, %e: !cudnn.tensor<[1, 1], f32>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.normalize: 'kind' must be one of layer, rms, instance, batch, ada_layer, not 'group'
  %y = cudnn.normalize(%x, %e) {kind = "group", axes = [1]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 8], f16>, %e: !cudnn.tensor<[1, 1], f32>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.normalize: axes [2] must be distinct and below the rank, 2
  %y = cudnn.normalize(%x, %e) {kind = "layer", axes = [2]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 8], i32>, %e: !cudnn.tensor<[1, 1], f32>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.normalize: source must be a float tensor, not i32[4, 8]
  %y = cudnn.normalize(%x, %e) {kind = "layer", axes = [1]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 8], f16>, %e: !cudnn.tensor<[4, 1], f32>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.normalize: epsilon must be one number, of rank 2, not f32[4, 1]
  %y = cudnn.normalize(%x, %e) {kind = "layer", axes = [1]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 8], f16>, %e: !cudnn.tensor<[1, 1], f32>, %g: !cudnn.tensor<[8], f16>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.normalize: scale is f16[8], which does not broadcast to [4, 8]
  %y = cudnn.normalize(%x, %e, scale = %g) {kind = "layer", axes = [1]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 8], f16>, %e: !cudnn.tensor<[1, 1], f32>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.normalize: lacks the operands for the result 'mean'
  %y, %y1 = cudnn.normalize(%x, %e) {outputs = ["mean"], kind = "rms", axes = [1]} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 8], f16>, %e: !cudnn.tensor<[1, 1], f32>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.normalize: lacks the operands for the result 'running_mean'
  %y, %y1 = cudnn.normalize(%x, %e) {outputs = ["running_mean"], kind = "batch", axes = [0]} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 8], f16>, %e: !cudnn.tensor<[1, 1], f32>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.normalize: takes running_mean, running_variance, momentum together or not at all
  %y = cudnn.normalize(%x, %e, momentum = %e) {kind = "layer", axes = [1]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 8], f16>, %e: !cudnn.tensor<[1, 1], f32>, %r: !cudnn.tensor<[4, 1], f32>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.normalize: running_mean is f32[4, 1], and must be [1, 8]
  %y = cudnn.normalize(%x, %e, running_mean = %r, running_variance = %r, momentum = %e) {kind = "batch", axes = [0]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 8], f16>, %e: !cudnn.tensor<[1, 1], f32>, %r: !cudnn.tensor<[4, 1], f32>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.normalize: an rms norm has no running statistics
  %y = cudnn.normalize(%x, %e, running_mean = %r, running_variance = %r, momentum = %e) {kind = "rms", axes = [1]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 8], f16>, %r: !cudnn.tensor<[4, 1], f32>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.normalize_backward: the loss is f32[4, 1], and the source f16[4, 8]
  %y = cudnn.normalize_backward(%r, %x, %r) {kind = "rms", axes = [1]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 8], f16>, %r: !cudnn.tensor<[4, 1], f32>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.normalize_backward: every kind but rms takes the mean
  %y = cudnn.normalize_backward(%x, %x, %r) {kind = "layer", axes = [1]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 8], f16>, %r: !cudnn.tensor<[4, 1], f32>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.normalize_backward: inv_variance is f32[4, 1], and must be [1, 8]
  %y = cudnn.normalize_backward(%x, %x, %r) {kind = "rms", axes = [0]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 8], f16>, %r: !cudnn.tensor<[4, 1], f32>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.normalize_backward: lacks the operands for the result 'd_scale'
  %y, %y1 = cudnn.normalize_backward(%x, %x, %r) {outputs = ["d_scale"], kind = "rms", axes = [1]} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 8], f16>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.activation: 'slope' means nothing to gelu
  %y = cudnn.activation(%x) {mode = "gelu", slope = 0.5} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 8], f16>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.activation: softplus needs a 'beta' other than 0
  %y = cudnn.activation(%x) {mode = "softplus", beta = 0.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 8], f16>, %loss: !cudnn.tensor<[4, 2], f16>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.activation: f16[4, 8] and f16[4, 2] differ on axis 1
  %y = cudnn.activation(%x, loss = %loss) {mode = "elu"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4, 8], f16>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.gen_index: axes [2] must be distinct and below the rank, 2
  %y = cudnn.gen_index(%x) {axis = 2} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[2, 4, 9], f16>, %w: !cudnn.tensor<[6, 4, 3], f16>, %loss: !cudnn.tensor<[2, 6, 4], f16>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.conv_dgrad: 'size' needs 1 entries, not 2
  %y = cudnn.conv_dgrad(%loss, %w) {stride = [2], dilation = [1], pad_low = [0], pad_high = [0], size = [9, 9]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[2, 4, 9], f16>, %w: !cudnn.tensor<[6, 4, 3], f16>, %loss: !cudnn.tensor<[2, 6, 4], f16>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.conv_dgrad: the loss is f16[2, 6, 4], and f16[2, 4, 11] with the filter f16[6, 4, 3] gives [2, 6, 5]
  %y = cudnn.conv_dgrad(%loss, %w) {stride = [2], dilation = [1], pad_low = [0], pad_high = [0], size = [11]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%w: !cudnn.tensor<[6, 4, 3], f32>, %loss: !cudnn.tensor<[2, 6, 4], f16>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.conv_dgrad: f16[2, 6, 4] and f32[6, 4, 3] must have one numeric dtype
  %y = cudnn.conv_dgrad(%loss, %w) {stride = [2], dilation = [1], pad_low = [0], pad_high = [0], size = [9]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[2, 4, 9], f16>, %w: !cudnn.tensor<[6, 4, 3], f16>, %loss: !cudnn.tensor<[2, 6, 4], f16>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.conv_wgrad: the loss is f16[2, 6, 4], and f16[2, 4, 9] with the filter f16[6, 4, 5] gives [2, 6, 3]
  %y = cudnn.conv_wgrad(%x, %loss) {stride = [2], dilation = [1], pad_low = [0], pad_high = [0], size = [5]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[2, 4, 9], f16>, %w: !cudnn.tensor<[6, 4, 3], f16>, %loss: !cudnn.tensor<[2, 6, 4], f16>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.conv_wgrad: the channels of f16[2, 4, 9] do not fit the filter f16[6, 1, 3] in 3 group(s)
  %y = cudnn.conv_wgrad(%x, %loss) {stride = [2], dilation = [1], pad_low = [0], pad_high = [0], groups = 3, size = [3]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[2, 8, 16], f16>, %w: !cudnn.tensor<[4, 16, 32], f16>, %starts: !cudnn.tensor<[4, 1, 1], i32>, %index: !cudnn.tensor<[1, 8, 1], i32>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.grouped_matmul: takes tokens [1, T, K] and weights [E, K, N], not f16[2, 8, 16] and f16[4, 16, 32]
  %y = cudnn.grouped_matmul(%x, %w, %starts) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[1, 8, 16], f16>, %w: !cudnn.tensor<[4, 16, 32], f16>, %starts: !cudnn.tensor<[5, 1, 1], i32>, %index: !cudnn.tensor<[1, 8, 1], i32>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.grouped_matmul: the offsets must be i32[B * 4, 1, 1], not i32[5, 1, 1]
  %y = cudnn.grouped_matmul(%x, %w, %starts) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[1, 8, 16], f16>, %w: !cudnn.tensor<[4, 16, 32], f16>, %starts: !cudnn.tensor<[4, 1, 1], i32>, %index: !cudnn.tensor<[1, 8, 1], i32>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.grouped_matmul: token_ks needs token_index before it
  %y = cudnn.grouped_matmul(%x, %w, %starts, token_ks = %index) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[1, 8, 16], f16>, %w: !cudnn.tensor<[4, 16, 32], f16>, %starts: !cudnn.tensor<[4, 1, 1], i32>, %index: !cudnn.tensor<[1, 8, 1], i32>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.grouped_matmul: token_ks needs token_index before it
  %y = cudnn.grouped_matmul(%x, %w, %starts, token_ks = %index, token_index = %index) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[1, 8, 16], f16>, %w: !cudnn.tensor<[4, 16, 32], f16>, %starts: !cudnn.tensor<[4, 1, 1], i32>, %index: !cudnn.tensor<[1, 6, 1], i32>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.grouped_matmul: token_index must be i32[1, 8, 1], not i32[1, 6, 1]
  %y = cudnn.grouped_matmul(%x, %w, %starts, token_index = %index, token_ks = %index) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[2], f32>) attributes {by_value = [0]} {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.by_value: takes and gives one number
  %y = cudnn.by_value(%x) {shape = [1]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[1], f32>) {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.by_value: cudnn.by_value, and nothing else, reads a 'by_value' argument
  %y = cudnn.by_value(%x) {shape = [1]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[1], f32>) attributes {by_value = [0]} {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.pointwise: cudnn.by_value, and nothing else, reads a 'by_value' argument
  %y = cudnn.pointwise(%x) {mode = "neg"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[1], f32>) attributes {by_value = [0]} {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.alias: cudnn.by_value, and nothing else, reads a 'by_value' argument
  %y = cudnn.alias(%x) : !cudnn.tensor<[1], f32, strides [1]>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[1], f32>, %v: !cudnn.tensor<[1], f32>) attributes {by_value = [0]} {
  // CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.write: cudnn.by_value, and nothing else, reads a 'by_value' argument
  cudnn.write(%x, %v)
  cudnn.return()
}

// -----

// CHECK: error: invalid: {{.*}}errors_composites.mlir:[[# @LINE + 1]]: cudnn.graph: 'by_value' lists positions of arguments
cudnn.graph @main(%x: !cudnn.tensor<[1], f32>) attributes {by_value = [1]} {
  cudnn.return(%x)
}
