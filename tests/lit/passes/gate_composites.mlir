// RUN: cudnn-opt %s --split-input-file -p apply-defaults,infer-shapes,infer-layouts,gate | filecheck %s

// A composite op stays if cuDNN gets it. Otherwise it is taken apart, and its first reduction keeps the reasons.

// In true f32: neither product may round to TF32.
// CHECK-LABEL: @f32_under_auto(
// CHECK-NOT: {{cudnn.sdpa|tf32}}
// CHECK: cudnn.matmul(
// CHECK-NOT: tf32
// CHECK: cudnn.softmax{{.*}}cudnn: attention takes bf16, f16 or 8-bit floats
// CHECK: cudnn.matmul(
// CHECK-NOT: {{cudnn.sdpa|tf32}}
// CHECK: cudnn.return
cudnn.graph @f32_under_auto(%q: !cudnn.tensor<[2, 4, 16, 64], *>) attributes {io_dtype = f32, convention = "frontend"} {
  %y = cudnn.sdpa(%q, %q, %q) {scale = 0.125, implementation = "auto"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @half_under_auto(
// CHECK-NEXT: cudnn.sdpa(%q, %q, %q)
cudnn.graph @half_under_auto(%q: !cudnn.tensor<[2, 4, 16, 64], f16>) attributes {convention = "frontend"} {
  %y = cudnn.sdpa(%q, %q, %q) {scale = 0.125, implementation = "auto"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @statistics(
// CHECK-NOT: cudnn.sdpa
// CHECK: mode = "log"
// CHECK-NOT: cudnn.sdpa
// CHECK: cudnn.return
cudnn.graph @statistics(%q: !cudnn.tensor<[2, 4, 16, 64], f32>) attributes {convention = "frontend"} {
  %y, %stats = cudnn.sdpa(%q, %q, %q) {outputs = ["stats"], scale = 0.125} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%y, %stats)
}

// -----

// CHECK-LABEL: @softmax_precision(
// CHECK: cudnn.softmax{{.*}}cudnn: has no form of softmax_precision
cudnn.graph @softmax_precision(%q: !cudnn.tensor<[2, 4, 16, 20], f16>) attributes {convention = "frontend"} {
  %y = cudnn.sdpa(%q, %q, %q) {scale = 0.125, softmax_precision = f32} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @pages(
// CHECK: cudnn.gather(
// CHECK: cudnn.softmax(
// CHECK-NOT: cudnn.sdpa
// CHECK: cudnn.return
cudnn.graph @pages(%q: !cudnn.tensor<[2, 4, 16, 64], f32>, %pool: !cudnn.tensor<[6, 4, 16, 64], f32>, %table: !cudnn.tensor<[2, 1, 3, 1], i32>, %n: !cudnn.tensor<[2, 1, 1, 1], i32>) attributes {convention = "frontend"} {
  %y = cudnn.sdpa(%q, %pool, %pool, q_lengths = %n, kv_lengths = %n, k_pages = %table, v_pages = %table) {scale = 0.125} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @score_mod_is_inlined(
// CHECK: cudnn.matmul(
// CHECK: cudnn.pointwise({{.*}}mode = "tanh"
// CHECK: cudnn.softmax(
cudnn.graph @score_mod_is_inlined(%q: !cudnn.tensor<[2, 4, 16, 64], f32>) attributes {convention = "frontend"} {
  %y = cudnn.sdpa(%q, %q, %q) {scale = 0.125} : !cudnn.tensor<*, *> score_mod(%s: !cudnn.tensor<[2, 4, 16, 16], f32>) {
    %t = cudnn.activation(%s) {mode = "tanh"} : !cudnn.tensor<[2, 4, 16, 16], f32>
    cudnn.return(%t)
  }
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @gradient_stays(
// CHECK-NEXT: cudnn.sdpa_backward(
cudnn.graph @gradient_stays(%q: !cudnn.tensor<[2, 4, 16, 64], f16>, %stats: !cudnn.tensor<[2, 4, 16, 1], f32>) attributes {convention = "frontend"} {
  %dq, %dk, %dv = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats) {scale = 0.125} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%dq, %dk, %dv)
}

// -----

// CHECK-LABEL: @wide_gradient(
// CHECK-NOT: cudnn.sdpa
// CHECK: gradients take head dims up to 128
// CHECK-NOT: cudnn.sdpa
// CHECK: cudnn.return
builtin.module attributes {cudnn.target = "sm80"} {
  cudnn.graph @wide_gradient(%q: !cudnn.tensor<[2, 4, 16, 256], f16>, %k: !cudnn.tensor<[2, 4, 16, 256], f16>, %v: !cudnn.tensor<[2, 4, 16, 256], f16>, %stats: !cudnn.tensor<[2, 4, 16, 1], f32>) attributes {convention = "frontend"} {
    %dq, %dk, %dv = cudnn.sdpa_backward(%q, %k, %v, %q, %q, %stats) {scale = 0.125} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
    cudnn.return(%dq, %dk, %dv)
  }
}

// -----

// CHECK-LABEL: @layer_norm_is_ours(
// CHECK-NOT: cudnn.normalize
// CHECK: cudnn.reduce({{.*}}cudnn: its parts are faster
// CHECK: mode = "rsqrt"
cudnn.graph @layer_norm_is_ours(%x: !cudnn.tensor<[4, 64], f16>, %g: !cudnn.tensor<[1, 64], f16>, %e: !cudnn.tensor<[1, 1], f32>) attributes {convention = "frontend"} {
  %y, %mean = cudnn.normalize(%x, %e, scale = %g) {outputs = ["mean"], kind = "layer", axes = [1]} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%y, %mean)
}

// -----

// CHECK-LABEL: @batch_norm_stays(
// CHECK-NEXT: cudnn.normalize(
cudnn.graph @batch_norm_stays(%x: !cudnn.tensor<[4, 8, 4, 4], f16>, %g: !cudnn.tensor<[1, 8, 1, 1], f32>, %e: !cudnn.tensor<[1, 1, 1, 1], f32>) attributes {convention = "frontend"} {
  %y = cudnn.normalize(%x, %e, scale = %g, bias = %g) {kind = "batch", axes = [0, 2, 3]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @norm_over_other_axes(
// CHECK-NOT: cudnn.normalize
// CHECK: cudnn.reduce({{.*}}takes a norm's axes from its kind
cudnn.graph @norm_over_other_axes(%x: !cudnn.tensor<[4, 8, 4, 4], f16>, %r: !cudnn.tensor<[4, 1, 4, 4], f32>) attributes {convention = "frontend"} {
  %y = cudnn.normalize_backward(%x, %x, %r, mean = %r) {kind = "batch", axes = [1]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @activation(
// CHECK-NOT: cudnn.activation
// CHECK: mode = "maximum"
// CHECK: value = 0.5
cudnn.graph @activation(%x: !cudnn.tensor<[4, 8], f32>) attributes {convention = "frontend"} {
  %y = cudnn.activation(%x) {mode = "relu", slope = 0.5} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @gen_index(
// CHECK-NEXT: cudnn.iota() {shape = [1, 8], axis = 1}
cudnn.graph @gen_index(%x: !cudnn.tensor<[4, 8], f32>) attributes {convention = "frontend"} {
  %y = cudnn.gen_index(%x) {axis = 1} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @data_gradient_stays(
// CHECK-NEXT: cudnn.conv_dgrad(
cudnn.graph @data_gradient_stays(%loss: !cudnn.tensor<[2, 8, 4, 4], f16>, %w: !cudnn.tensor<[8, 8, 3, 3], f16>) attributes {convention = "frontend"} {
  %y = cudnn.conv_dgrad(%loss, %w) {stride = [2, 2], dilation = [1, 1], pad_low = [1, 1], pad_high = [1, 1], size = [8, 8]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @data_gradient_in_f64(
// CHECK-NOT: cudnn.conv_dgrad
// CHECK: cudnn.{{conv_fprop|matmul}}(
cudnn.graph @data_gradient_in_f64(%loss: !cudnn.tensor<[2, 8, 4, 4], f64>, %w: !cudnn.tensor<[8, 8, 3, 3], f64>) attributes {convention = "frontend"} {
  %y = cudnn.conv_dgrad(%loss, %w) {stride = [2, 2], dilation = [1, 1], pad_low = [1, 1], pad_high = [1, 1], size = [8, 8]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @filter_gradient_in_f64(
// CHECK-NOT: cudnn.conv_wgrad
// CHECK: cudnn.{{conv_fprop|matmul}}(
cudnn.graph @filter_gradient_in_f64(%x: !cudnn.tensor<[2, 8, 8, 8], f64>, %loss: !cudnn.tensor<[2, 8, 4, 4], f64>) attributes {convention = "frontend"} {
  %y = cudnn.conv_wgrad(%x, %loss) {stride = [2, 2], dilation = [1, 1], pad_low = [1, 1], pad_high = [1, 1], size = [3, 3]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @experts_stay(
// CHECK-NEXT: cudnn.grouped_matmul(
cudnn.graph @experts_stay(%x: !cudnn.tensor<[1, 8, 16], f16>, %w: !cudnn.tensor<[4, 16, 32], f16, strides [512, 1, 16]>, %starts: !cudnn.tensor<[4, 1, 1], i32>) attributes {convention = "frontend"} {
  %y = cudnn.grouped_matmul(%x, %w, %starts) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @experts_on_sm80(
// CHECK-NOT: cudnn.grouped_matmul
// CHECK: cudnn.matmul(
builtin.module attributes {cudnn.target = "sm80"} {
  cudnn.graph @experts_on_sm80(%x: !cudnn.tensor<[1, 8, 16], f16>, %w: !cudnn.tensor<[4, 16, 32], f16, strides [512, 1, 16]>, %starts: !cudnn.tensor<[4, 1, 1], i32>) attributes {convention = "frontend"} {
    %y = cudnn.grouped_matmul(%x, %w, %starts) : !cudnn.tensor<*, *>
    cudnn.return(%y)
  }
}
