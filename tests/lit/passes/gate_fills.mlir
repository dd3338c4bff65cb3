// RUN: cudnn-opt %s --split-input-file -p 'apply-defaults{target=sm80},infer-shapes,gate' | filecheck %s

// cuDNN adds a bias where the op selects a fill, and gives zeros where a softmax gives NaN.

// CHECK-LABEL: @low_fill_becomes_a_bias(
// CHECK: mode = "where"{{.*}}f32>
// CHECK: cudnn.sdpa({{.*}}bias = %{{\w+}}) {scale = 0.125}
cudnn.graph @low_fill_becomes_a_bias(%q: !cudnn.tensor<[2, 4, 128, 64], f16>, %m: !cudnn.tensor<[2, 1, 1, 128], bool>,
                                     %b: !cudnn.tensor<[2, 1, 1, 2], i32>) {
  %y = cudnn.sdpa(%q, %q, %q, mask = %m, blocks = %b) {scale = 0.125, fill = -65504.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @shallow_fill_is_taken_apart(
// CHECK-NOT: cudnn.sdpa
// CHECK: cudnn.softmax({{.*}}cannot stand for this fill
cudnn.graph @shallow_fill_is_taken_apart(%q: !cudnn.tensor<[2, 4, 128, 64], f16>,
                                         %m: !cudnn.tensor<[2, 1, 1, 128], bool>) {
  %y = cudnn.sdpa(%q, %q, %q, mask = %m) {scale = 0.125, fill = -2.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @rows_without_keys_become_nan(
// CHECK: cudnn.reduce({{.*}}mode = "max"
// CHECK: cudnn.sdpa({{.*}}bias = %{{\w+}}) {scale = 0.125}
// CHECK: value = nan
cudnn.graph @rows_without_keys_become_nan(%q: !cudnn.tensor<[2, 4, 128, 64], f16>,
                                          %m: !cudnn.tensor<[2, 1, 1, 128], bool>) {
  %y = cudnn.sdpa(%q, %q, %q, mask = %m) {scale = 0.125, safe = false} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}
