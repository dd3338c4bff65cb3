// RUN: cudnn-opt %s --split-input-file -p apply-defaults,infer-shapes,infer-layouts,partition,assign-layouts,add-alternatives | filecheck %s

// Each cuDNN dispatch gets a way without cuDNN.

// CHECK-LABEL: @convolution(
// CHECK: dispatch.choice
// CHECK-NEXT: engine = "cudnn"
// CHECK: } alternative(
// CHECK-NOT: engine = "cudnn"
// CHECK: engine = "matmul"
cudnn.graph @convolution(%x: !cudnn.tensor<[2, 8, 8, 8], f16, strides [512, 1, 64, 8]>, %w: !cudnn.tensor<[8, 8, 1, 1], f16>) {
  %y = cudnn.conv_fprop(%x, %w) {stride = [1, 1], dilation = [1, 1], pad_low = [0, 0], pad_high = [0, 0]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// cuDNN gets a long decode step, and our own kernel stands behind it.

// CHECK-LABEL: @attention(
// CHECK: dispatch.choice
// CHECK-NEXT: engine = "cudnn"
// CHECK: } alternative(
// CHECK-NEXT: engine = "attention"
cudnn.graph @attention(%q: !cudnn.tensor<[32, 64, 1, 128], f16>, %k: !cudnn.tensor<[32, 8, 8192, 128], f16>) {
  %y = cudnn.sdpa(%q, %k, %k) {scale = 0.125} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @our_own_needs_none(
// CHECK-NOT: dispatch.choice
// CHECK: cudnn.output
cudnn.graph @our_own_needs_none(%x: !cudnn.tensor<[8], f32>) {
  %y = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @aten_is_no_alternative(
// CHECK-NEXT: engine = "cudnn"
// CHECK-NOT: dispatch.choice
cudnn.graph @aten_is_no_alternative(%x: !cudnn.tensor<[2, 8, 8, 8], f16, strides [512, 1, 64, 8]>) {
  %y = cudnn.pool(%x) {stride = [1, 1], dilation = [1, 1], pad_low = [0, 0], pad_high = [0, 0], mode = "max", window = [7, 7]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}
