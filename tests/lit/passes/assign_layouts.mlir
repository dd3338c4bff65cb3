// RUN: cudnn-opt %s --split-input-file -p apply-defaults,infer-shapes,infer-layouts,partition,assign-layouts | filecheck %s

// A value is copied only where no strides serve.

// CHECK-LABEL: @producer_writes_the_output(
// CHECK-NEXT: label = "exp"{{.*}}: !cudnn.tensor<[4, 8], f32, strides [1, 4]> body
// CHECK-NOT: dispatch.region
cudnn.graph @producer_writes_the_output(%x: !cudnn.tensor<[4, 8], f32>) {
  %y = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<[4, 8], f32, strides [1, 4]>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @transpose_is_free(
// CHECK-NEXT: cudnn.permute(%x){{.*}}: !cudnn.tensor<[512, 512], bf16, strides [1, 512]>
// CHECK-NOT: label = "copy"
cudnn.graph @transpose_is_free(%x: !cudnn.tensor<[512, 512], bf16>) {
  %t = cudnn.permute(%x) {order = [1, 0]} : !cudnn.tensor<*, *>
  %y = cudnn.matmul(%x, %t) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @inner_rows_are_padded(
// CHECK-NEXT: label = "exp"{{.*}}: !cudnn.tensor<[4096, 1001], bf16, strides [1008, 1]> body
// CHECK-NOT: label = "copy"
cudnn.graph @inner_rows_are_padded(%x: !cudnn.tensor<[4096, 1001], bf16>, %w: !cudnn.tensor<[1001, 4096], bf16>) {
  %a = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<*, *>
  %y = cudnn.matmul(%a, %w) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @misaligned_operand(
// CHECK-NEXT: dispatch.region(%x) {engine = "loop", label = "copy"} : !cudnn.tensor<[2048, 2048], bf16, strides [2048, 1]>
// CHECK: engine = "gemm"
cudnn.graph @misaligned_operand(%x: !cudnn.tensor<[2048, 2048], bf16, strides [2048, 1], align 2>, %w: !cudnn.tensor<[2048, 2048], bf16>) {
  %y = cudnn.matmul(%x, %w) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @cudnn_gets_channels_last(
// CHECK-NEXT: label = "copy"} : !cudnn.tensor<[2, 8, 8, 8], f16, strides [512, 1, 64, 8]>
// CHECK: engine = "cudnn"
cudnn.graph @cudnn_gets_channels_last(%x: !cudnn.tensor<[2, 8, 8, 8], f16>, %w: !cudnn.tensor<[8, 8, 1, 1], f16>) {
  %y = cudnn.conv_fprop(%x, %w) {stride = [1, 1], dilation = [1, 1], pad_low = [0, 0], pad_high = [0, 0]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @returned_argument(
// CHECK-NEXT: dispatch.region(%x) {engine = "loop", label = "copy"}
cudnn.graph @returned_argument(%x: !cudnn.tensor<[8], f32>) {
  cudnn.return(%x)
}

// -----

// CHECK-LABEL: @returned_twice(
// CHECK-NEXT: label = "exp"
// CHECK: label = "copy"
cudnn.graph @returned_twice(%x: !cudnn.tensor<[8], f32>) {
  %y = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<*, *>
  cudnn.return(%y, %y)
}

// -----

// CHECK-LABEL: @scatter_spares_its_argument(
// CHECK-NEXT: [[COPY:%[0-9]+]] = dispatch.region(%x) {{.*}}label = "copy"
// CHECK: dispatch.region([[COPY]], {{.*}}in_place = true
cudnn.graph @scatter_spares_its_argument(%x: !cudnn.tensor<[64], f32>, %u: !cudnn.tensor<[8], f32>, %i: !cudnn.tensor<[8], i64>) {
  %y = cudnn.scatter(%x, %u, %i) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}
