// RUN: cudnn-opt %s --split-input-file -p infer-layouts | filecheck %s

// Outputs get their declared strides, or else eager's.

// CHECK-LABEL: @row_major<
// CHECK: [[OUT:%[0-9]+]] = cudnn.output(%y) : !cudnn.tensor<[4, n], f32, strides [n, 1]>
// CHECK-NEXT: cudnn.return([[OUT]])
cudnn.graph @row_major<n>(%x: !cudnn.tensor<[4, n], f32, strides [n, 1]>) {
  %y = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<[4, n], f32>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @follows_the_full_operand(
// CHECK: cudnn.output(%y) : !cudnn.tensor<[4, 8], f32, strides [1, 4]>
cudnn.graph @follows_the_full_operand(%b: !cudnn.tensor<[1, 8], f32, strides [8, 1]>, %x: !cudnn.tensor<[4, 8], f32, strides [1, 4]>) {
  %y = cudnn.pointwise(%b, %x) {mode = "add"} : !cudnn.tensor<[4, 8], f32>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @declared_strides_move_to_the_output(
// CHECK-NEXT: %h = {{.*}}: !cudnn.tensor<[4, 8], f32>
// CHECK-NEXT: %y = {{.*}}: !cudnn.tensor<[4, 8], f32>
// CHECK-NEXT: cudnn.output(%y) : !cudnn.tensor<[4, 8], f32, strides [16, 1]>
cudnn.graph @declared_strides_move_to_the_output(%x: !cudnn.tensor<[4, 8], f32, strides [8, 1]>) {
  %h = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<[4, 8], f32, strides [1, 4]>
  %y = cudnn.pointwise(%h) {mode = "neg"} : !cudnn.tensor<[4, 8], f32, strides [16, 1]>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @view(
// CHECK: cudnn.output(%y) : !cudnn.tensor<[8, 4], f32, strides [1, 8]>
cudnn.graph @view(%x: !cudnn.tensor<[4, 8], f32, strides [8, 1]>) {
  %y = cudnn.permute(%x) {order = [1, 0]} : !cudnn.tensor<[8, 4], f32>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @broadcast_is_packed(
// CHECK: cudnn.output(%y) : !cudnn.tensor<[4, 8], f32, strides [8, 1]>
cudnn.graph @broadcast_is_packed(%x: !cudnn.tensor<[1, 8], f32, strides [8, 1]>) {
  %y = cudnn.broadcast(%x) {shape = [4, 8]} : !cudnn.tensor<[4, 8], f32>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @argument_loses_its_gaps(
// CHECK-NEXT: cudnn.output(%x) : !cudnn.tensor<[4, 8], f32, strides [8, 1]>
cudnn.graph @argument_loses_its_gaps(%x: !cudnn.tensor<[4, 8], f32, strides [16, 1]>) {
  cudnn.return(%x)
}

// -----

// CHECK-LABEL: @matmul_is_row_major(
// CHECK: cudnn.output(%y) : !cudnn.tensor<[8, 8], f32, strides [8, 1]>
cudnn.graph @matmul_is_row_major(%x: !cudnn.tensor<[8, 8], f32, strides [1, 8]>) {
  %y = cudnn.matmul(%x, %x) : !cudnn.tensor<[8, 8], f32>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @channels_last(
// CHECK: cudnn.output(%y) : !cudnn.tensor<[2, 3, 2, 2], f32, strides [12, 1, 6, 3]>
cudnn.graph @channels_last(%x: !cudnn.tensor<[2, 3, 4, 4], f32, strides [48, 1, 12, 3]>) {
  %y = cudnn.pool(%x) {stride = [2, 2], dilation = [1, 1], pad_low = [0, 0], pad_high = [0, 0], mode = "max", window = [2, 2]} : !cudnn.tensor<[2, 3, 2, 2], f32>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @alias_stays(
// CHECK-NOT: cudnn.output
// CHECK: cudnn.return(%y)
cudnn.graph @alias_stays(%x: !cudnn.tensor<[8], f32, strides [1]>) {
  %y = cudnn.alias(%x) : !cudnn.tensor<[4], f32, strides [2]>
  cudnn.return(%y)
}
