// RUN: cudnn-opt %s --split-input-file -p 'infer-shapes,gate{prefer=cudnn}' | filecheck %s

// Ops take the form that their engine accepts.

// CHECK-LABEL: @causal_stays_whole(
// CHECK: cudnn.sdpa({{.*}}right = 0
// CHECK-NOT: cudnn.softmax
cudnn.graph @causal_stays_whole(%q: !cudnn.tensor<[2, 4, 128, 64], f16>) {
  %y = cudnn.sdpa(%q, %q, %q) {scale = 0.125, right = 0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @mask_becomes_bias(
// CHECK: cudnn.sdpa({{.*}}bias =
// CHECK-NOT: mask =
cudnn.graph @mask_becomes_bias(%q: !cudnn.tensor<[2, 4, 128, 64], f16>, %m: !cudnn.tensor<[1, 1, 128, 128], bool>) {
  %y = cudnn.sdpa(%q, %q, %q, mask = %m) {scale = 0.125} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @window_stays(
// CHECK-NEXT: cudnn.sdpa(%q, %q, %q) {scale = 0.125, left = 16}
cudnn.graph @window_stays(%q: !cudnn.tensor<[2, 4, 128, 64], f16>) {
  %y = cudnn.sdpa(%q, %q, %q) {scale = 0.125, left = 16} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// cuDNN takes no window with fewer keys than queries.
// CHECK-LABEL: @window_becomes_bias(
// CHECK: cudnn.sdpa({{.*}}bias =
// CHECK-NOT: left =
cudnn.graph @window_becomes_bias(%q: !cudnn.tensor<[2, 4, 128, 64], f16>, %k: !cudnn.tensor<[2, 4, 64, 64], f16>) {
  %y = cudnn.sdpa(%q, %k, %k) {scale = 0.125, left = 16} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @f32_is_decomposed(
// CHECK: cudnn.matmul
// CHECK: cudnn.softmax{{.*}}cudnn: attention takes bf16, f16 or 8-bit floats{{.*}}safe = true
// CHECK: cudnn.matmul
// CHECK-NOT: cudnn.sdpa
cudnn.graph @f32_is_decomposed(%q: !cudnn.tensor<[2, 4, 16, 8], f32>, %k: !cudnn.tensor<[2, 2, 16, 8], f32>) {
  %y = cudnn.sdpa(%q, %k, %k) {scale = 0.125} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @odd_head_dim(
// CHECK: cudnn.softmax{{.*}}head dims are multiples of 8
cudnn.graph @odd_head_dim(%q: !cudnn.tensor<[2, 4, 16, 20], f16>) {
  %y = cudnn.sdpa(%q, %q, %q) {scale = 0.125} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @old_cudnn(
// CHECK: cudnn.softmax{{.*}}or later, and the target has 9.1.0
builtin.module attributes {cudnn.target = "sm80", cudnn.version = "9.1.0"} {
  cudnn.graph @old_cudnn(%q: !cudnn.tensor<[2, 4, 128, 64], f16>) {
    %y = cudnn.sdpa(%q, %q, %q) {scale = 0.125} : !cudnn.tensor<*, *>
    cudnn.return(%y)
  }
}

// -----

// CHECK-LABEL: @erratum(
// CHECK: cudnn.softmax{{.*}}attention with one query is corrupt
builtin.module attributes {cudnn.target = "sm100", cudnn.version = "9.19.0"} {
  cudnn.graph @erratum(%q: !cudnn.tensor<[2, 4, 1, 20], f16>, %k: !cudnn.tensor<[2, 4, 128, 20], f16>) {
    %y = cudnn.sdpa(%q, %k, %k) {scale = 0.125} : !cudnn.tensor<*, *>
    cudnn.return(%y)
  }
}

// -----

// CHECK-LABEL: @erratum_fixed(
// CHECK: cudnn.sdpa
builtin.module attributes {cudnn.target = "sm100", cudnn.version = "9.25.1"} {
  cudnn.graph @erratum_fixed(%q: !cudnn.tensor<[2, 4, 1, 64], f16>, %k: !cudnn.tensor<[2, 4, 128, 64], f16>) {
    %y = cudnn.sdpa(%q, %k, %k) {scale = 0.125} : !cudnn.tensor<*, *>
    cudnn.return(%y)
  }
}

// -----

// CHECK-LABEL: @bias_stays(
// CHECK-NEXT: cudnn.conv_fprop(%x, %w, bias = %b)
cudnn.graph @bias_stays(%x: !cudnn.tensor<[2, 8, 8, 8], f16>, %w: !cudnn.tensor<[8, 8, 3, 3], f16>, %b: !cudnn.tensor<[1, 8, 1, 1], f16>) {
  %y = cudnn.conv_fprop(%x, %w, bias = %b) {stride = [1, 1], dilation = [1, 1], pad_low = [0, 0], pad_high = [0, 0]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// cuDNN fuses nothing to a convolution of three channels.
// CHECK-LABEL: @bias_apart(
// CHECK-NEXT: cudnn.conv_fprop(%x, %w)
// CHECK-NEXT: mode = "add"
cudnn.graph @bias_apart(%x: !cudnn.tensor<[2, 3, 8, 8], f16>, %w: !cudnn.tensor<[8, 3, 3, 3], f16>, %b: !cudnn.tensor<[1, 8, 1, 1], f16>) {
  %y = cudnn.conv_fprop(%x, %w, bias = %b) {stride = [1, 1], dilation = [1, 1], pad_low = [0, 0], pad_high = [0, 0]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}
