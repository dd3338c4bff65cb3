// RUN: cudnn-opt %s --split-input-file -p apply-defaults,infer-shapes,infer-layouts,partition | filecheck %s

// A norm and two narrow products become one dispatch.

// CHECK-LABEL: @narrow<
// CHECK-NEXT: dispatch.region
// CHECK-SAME: engine = "chain", label = "rms_norm_matmul_relu"
// CHECK-NOT: dispatch.region
cudnn.graph @narrow<rows {hint = 100000}>(
    %x: !cudnn.tensor<[rows, 64], bf16>, %w: !cudnn.tensor<[64, 256], bf16>, %v: !cudnn.tensor<[256, 64], bf16>) {
  %n = cudnn.rms_norm(%x) {axes = [1], epsilon = 1.0e-06} : !cudnn.tensor<*, *>
  %h = cudnn.matmul(%n, %w) : !cudnn.tensor<*, *>
  %a = cudnn.pointwise(%h) {mode = "relu"} : !cudnn.tensor<*, *>
  %y = cudnn.matmul(%a, %v) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// With few rows, a few blocks would each go through all of the weights.

// CHECK-LABEL: @few_rows(
// CHECK: engine = "gemm"
// CHECK: engine = "gemm"
// CHECK-SAME: "chain: estimated at
cudnn.graph @few_rows(
    %x: !cudnn.tensor<[200, 256], bf16>, %w: !cudnn.tensor<[256, 2048], bf16>, %v: !cudnn.tensor<[2048, 256], bf16>) {
  %h = cudnn.matmul(%x, %w) : !cudnn.tensor<*, *>
  %a = cudnn.pointwise(%h) {mode = "relu"} : !cudnn.tensor<*, *>
  %y = cudnn.matmul(%a, %v) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// Each batch has weights of its own.

// CHECK-LABEL: @batched(
// CHECK-NOT: chain
cudnn.graph @batched(
    %x: !cudnn.tensor<[8, 9000, 64], bf16>, %w: !cudnn.tensor<[8, 64, 64], bf16>, %v: !cudnn.tensor<[8, 64, 64], bf16>) {
  %h = cudnn.matmul(%x, %w) : !cudnn.tensor<*, *>
  %y = cudnn.matmul(%h, %v) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}
