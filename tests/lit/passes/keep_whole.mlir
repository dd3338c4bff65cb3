// RUN: cudnn-opt %s --split-input-file -p apply-defaults,infer-shapes,keep-whole | filecheck %s

// The graph becomes one dispatch for cuDNN, with its ops as they stand.

// Not even equal ops are merged.
// CHECK-LABEL: @two_products(
// CHECK-NEXT: %[[ALL:.*]] = dispatch.{{[a-z]+}}(%a, %b) {engine = "cudnn"{{.*}}whole = true
// CHECK-NEXT: cudnn.matmul(
// CHECK-NEXT: cudnn.matmul(
// CHECK-NEXT: mode = "mul"
// CHECK-NEXT: cudnn.return(
// CHECK-NEXT: }
// CHECK-NEXT: cudnn.output(%[[ALL]])
cudnn.graph @two_products(%a: !cudnn.tensor<[1, 16, 32], f16>, %b: !cudnn.tensor<[1, 32, 8], f16>) attributes {convention = "frontend"} {
  %p = cudnn.matmul(%a, %b) : !cudnn.tensor<*, f32>
  %q = cudnn.matmul(%a, %b) : !cudnn.tensor<*, f32>
  %y = cudnn.pointwise(%p, %q) {mode = "mul"} : !cudnn.tensor<*, f16>
  cudnn.return(%y)
}

// -----

// Results have Frontend's strides or their declared ones, and no operand is copied.
// CHECK-LABEL: @layouts_stay(
// CHECK-NEXT: dispatch.{{[a-z]+}}(%x, %w) {{.*}} : !cudnn.tensor<[2, 8, 4, 4], f16, strides [128, 1, 32, 8]>, !cudnn.tensor<[2, 8, 4, 4], f16, strides [256, 32, 8, 1]>
// CHECK-NOT: dispatch.
cudnn.graph @layouts_stay(%x: !cudnn.tensor<[2, 8, 8, 8], f16>, %w: !cudnn.tensor<[8, 8, 3, 3], f16>) attributes {convention = "frontend"} {
  %p = cudnn.conv_fprop(%x, %w) {stride = [2, 2], dilation = [1, 1], pad_low = [1, 1], pad_high = [1, 1]} : !cudnn.tensor<*, *>
  %y = cudnn.pointwise(%p) {mode = "relu"} : !cudnn.tensor<[2, 8, 4, 4], f16, strides [256, 32, 8, 1]>
  cudnn.return(%p, %y)
}

// -----

// CHECK-LABEL: @views_of_arguments(
// CHECK-NEXT: %t = cudnn.permute(%b) {{.*}}strides [256, 1, 32]
// CHECK-NEXT: dispatch.{{[a-z]+}}(%a, %t)
cudnn.graph @views_of_arguments(%a: !cudnn.tensor<[1, 16, 32], f16>, %b: !cudnn.tensor<[1, 8, 32], f16>) attributes {convention = "frontend"} {
  %t = cudnn.permute(%b) {order = [0, 2, 1]} : !cudnn.tensor<*, *>
  %y = cudnn.matmul(%a, %t) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @unused_ops_go(
// CHECK-NOT: cudnn.softmax
// CHECK: cudnn.matmul(
cudnn.graph @unused_ops_go(%a: !cudnn.tensor<[1, 16, 32], f16>, %b: !cudnn.tensor<[1, 32, 8], f16>) attributes {convention = "frontend"} {
  %unused = cudnn.softmax(%a) {axes = [2]} : !cudnn.tensor<*, *>
  %y = cudnn.matmul(%a, %b) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @composites_stay(
// CHECK-NEXT: whole = true
// CHECK-NEXT: cudnn.by_value(
// CHECK-NEXT: cudnn.normalize(
// CHECK-NEXT: cudnn.activation(
cudnn.graph @composites_stay(%x: !cudnn.tensor<[4, 64, 1, 1], f16>, %g: !cudnn.tensor<[1, 64, 1, 1], f32>, %number: !cudnn.tensor<[1], f32>) attributes {by_value = [2], convention = "frontend"} {
  %e = cudnn.by_value(%number) {shape = [1, 1, 1, 1]} : !cudnn.tensor<*, *>
  %z = cudnn.normalize(%x, %e, scale = %g) {kind = "rms", axes = [1]} : !cudnn.tensor<*, *>
  %y = cudnn.activation(%z) {mode = "elu"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}
