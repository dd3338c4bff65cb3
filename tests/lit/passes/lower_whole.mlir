// RUN: cudnn-opt %s --split-input-file -p apply-defaults,infer-shapes,keep-whole,lower-dispatches | filecheck %s

// The composite ops as cuDNN's descriptors.

// CHECK-LABEL: @data_gradient(
// CHECK-DAG: %[[DY:.*]] = backend.tensor() {unique_id = 0, data_type = "HALF", dimensions = [2, 8, 4, 4]
// CHECK-DAG: %[[W:.*]] = backend.tensor() {unique_id = 1, data_type = "HALF", dimensions = [8, 16, 3, 3]
// CHECK-DAG: %[[DX:.*]] = backend.tensor() {unique_id = 2, data_type = "HALF", dimensions = [2, 16, 8, 8], strides = [1024, 1, 128, 16]
// CHECK-DAG: %[[CONV:.*]] = backend.convolution() {{.*}}filter_strides = [2, 2]
// CHECK: backend.operation_convolution_backward_data(%[[CONV]], %[[DY]], %[[W]], %[[DX]])
cudnn.graph @data_gradient(%loss: !cudnn.tensor<[2, 8, 4, 4], f16>, %w: !cudnn.tensor<[8, 16, 3, 3], f16>) attributes {convention = "frontend"} {
  %y = cudnn.conv_dgrad(%loss, %w) {stride = [2, 2], dilation = [1, 1], pad_low = [1, 1], pad_high = [1, 1], size = [8, 8]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @filter_gradient(
// CHECK: backend.graph {{.*}}exact_f32 = true
// CHECK: %[[DW:.*]] = backend.tensor() {unique_id = 2, data_type = "FLOAT", dimensions = [8, 16, 3, 3]
// CHECK: backend.operation_convolution_backward_filter({{.*}}, %[[DW]])
cudnn.graph @filter_gradient(%x: !cudnn.tensor<[2, 16, 8, 8], f32>, %loss: !cudnn.tensor<[2, 8, 4, 4], f32>) attributes {convention = "frontend"} {
  %y = cudnn.conv_wgrad(%x, %loss) {stride = [2, 2], dilation = [1, 1], pad_low = [1, 1], pad_high = [1, 1], size = [3, 3]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @norm_in_training(
// CHECK: %[[EPSILON:.*]] = backend.tensor() {{.*}}is_by_value = true
// CHECK: backend.operation_norm_forward(%{{[a-z0-9_]+}}, %[[EPSILON]], {{.*}}mean_desc = {{.*}}inv_variance_desc = {{.*}} {mode = "BATCH_NORM", phase = "TRAINING"}
cudnn.graph @norm_in_training(%x: !cudnn.tensor<[4, 8, 4, 4], f16>, %c: !cudnn.tensor<[1, 8, 1, 1], f32>, %number: !cudnn.tensor<[1], f32>) attributes {by_value = [2], convention = "frontend"} {
  %e = cudnn.by_value(%number) {shape = [1, 1, 1, 1]} : !cudnn.tensor<*, *>
  %y, %mean, %r = cudnn.normalize(%x, %e, scale = %c, bias = %c) {outputs = ["mean", "inv_variance"], kind = "batch", axes = [0, 2, 3]} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%y, %mean, %r)
}

// -----

// CHECK-LABEL: @norm_in_inference(
// CHECK: value = 0.5
// CHECK: backend.operation_norm_forward({{.*}} {mode = "RMS_NORM", phase = "INFERENCE"}
cudnn.graph @norm_in_inference(%x: !cudnn.tensor<[4, 64, 1, 1], f16>, %g: !cudnn.tensor<[1, 64, 1, 1], f32>) attributes {convention = "frontend"} {
  %e = cudnn.constant() {value = 0.5, shape = [1, 1, 1, 1], dtype = f32} : !cudnn.tensor<*, *>
  %y = cudnn.normalize(%x, %e, scale = %g) {kind = "rms", axes = [1]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @norm_gradient(
// CHECK: backend.operation_norm_backward({{.*}}dscale_desc = {{.*}}dbias_desc = {{.*}} {mode = "LAYER_NORM"}
cudnn.graph @norm_gradient(%x: !cudnn.tensor<[4, 64, 1, 1], f16>, %r: !cudnn.tensor<[4, 1, 1, 1], f32>, %g: !cudnn.tensor<[1, 64, 1, 1], f32>) attributes {convention = "frontend"} {
  %y, %dg, %db = cudnn.normalize_backward(%x, %x, %r, mean = %r, scale = %g) {outputs = ["d_scale", "d_bias"], kind = "layer", axes = [1]} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%y, %dg, %db)
}

// -----

// CHECK-LABEL: @activations(
// CHECK: mode = "RELU_FWD"{{.*}}relu_lower_clip = 1.0, relu_upper_clip = 6.0
// CHECK: mode = "GEN_INDEX"{{.*}}axis = 2
// CHECK: mode = "SWISH_BWD"{{.*}}swish_beta = 1.5
// CHECK: backend.operation_pointwise({{.*}}dydesc = {{.*}}dxdesc =
cudnn.graph @activations(%x: !cudnn.tensor<[2, 4, 8], f32>) attributes {convention = "frontend"} {
  %a = cudnn.activation(%x) {mode = "relu", lower = 1.0, upper = 6.0} : !cudnn.tensor<*, *>
  %i = cudnn.gen_index(%a) {axis = 2} : !cudnn.tensor<*, *>
  %y = cudnn.activation(%a, loss = %x) {mode = "silu", beta = 1.5} : !cudnn.tensor<*, *>
  cudnn.return(%y, %i)
}

// -----

// CHECK-LABEL: @experts(
// CHECK-DAG: %[[INDEX:.*]] = backend.tensor() {unique_id = 3,
// CHECK-DAG: %[[KS:.*]] = backend.tensor() {unique_id = 4,
// CHECK: backend.operation_moe_grouped_matmul({{.*}}token_index_desc = %[[INDEX]], token_ks_desc = %[[KS]]) {mode = "SCATTER", math_prec = "FLOAT", top_k = 2}
cudnn.graph @experts(%x: !cudnn.tensor<[1, 8, 16], f16>, %w: !cudnn.tensor<[4, 16, 32], f16, strides [512, 1, 16]>, %starts: !cudnn.tensor<[4, 1, 1], i32>, %index: !cudnn.tensor<[1, 8, 1], i32>, %ks: !cudnn.tensor<[1, 8, 1], i32>) attributes {convention = "frontend"} {
  %y = cudnn.grouped_matmul(%x, %w, %starts, token_index = %index, token_ks = %ks) {top_k = 2} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// A kernel first gives each sequence a key, so that no engine of cuDNN's has to be ruled out.
// CHECK-LABEL: @unified(
// CHECK: kernel.loop @gt_where_maximum
// CHECK: backend.graph {{.*}}{buffers = 7} body
// CHECK-NOT: backend.operation_matmul
// CHECK: backend.operation_sdpa_fwd({{.*}}statsdesc = {{.*}}scaledesc = {{.*}}seq_len_qdesc = {{.*}}seq_len_kvdesc =
cudnn.graph @unified(%q: !cudnn.tensor<[2, 4, 16, 64], f16>, %n: !cudnn.tensor<[2, 1, 1, 1], i32>) attributes {convention = "frontend"} {
  %y, %stats = cudnn.sdpa(%q, %q, %q, q_lengths = %n, kv_lengths = %n) {outputs = ["stats"], scale = 0.125, implementation = "auto"} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%y, %stats)
}

// -----

// CHECK-LABEL: @causal_is_composite(
// CHECK: backend.operation_matmul(
// CHECK: mode = "GEN_INDEX"
// CHECK: mode = "BINARY_SELECT"
// CHECK: operator = "MAX"
// CHECK: mode = "EXP"
// CHECK: backend.operation_matmul(
// CHECK-NOT: backend.operation_sdpa_fwd
cudnn.graph @causal_is_composite(%q: !cudnn.tensor<[2, 4, 16, 64], f16>) attributes {convention = "frontend"} {
  %y = cudnn.sdpa(%q, %q, %q) {scale = 0.125, right = 0, implementation = "auto"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @pages(
// CHECK: backend.operation_paged_cache_load(
// CHECK: backend.operation_matmul({{.*}}gemm_m_override_desc =
// CHECK: backend.operation_paged_cache_load(
// CHECK: backend.operation_matmul({{.*}}gemm_k_override_desc =
cudnn.graph @pages(%q: !cudnn.tensor<[2, 4, 16, 64], f16>, %pool: !cudnn.tensor<[6, 4, 16, 64], f16>, %table: !cudnn.tensor<[2, 1, 3, 1], i32>, %n: !cudnn.tensor<[2, 1, 1, 1], i32>) attributes {convention = "frontend"} {
  %y = cudnn.sdpa(%q, %pool, %pool, q_lengths = %n, kv_lengths = %n, k_pages = %table, v_pages = %table) {scale = 0.125} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @ragged(
// CHECK: %[[STARTS:.*]] = backend.tensor() {{.*}}data_type = "INT64", dimensions = [3, 1, 1, 1]
// CHECK: backend.tensor(ragged_offset_desc = %[[STARTS]]) {{.*}}dimensions = [2, 4, 16, 64]
cudnn.graph @ragged(%q: !cudnn.tensor<[2, 4, 16, 64], f16, strides [4096, 64, 256, 1]>, %n: !cudnn.tensor<[2, 1, 1, 1], i32>, %starts: !cudnn.tensor<[3, 1, 1, 1], i64>) attributes {convention = "frontend"} {
  %y = cudnn.sdpa(%q, %q, %q, q_lengths = %n, kv_lengths = %n, q_offsets = %starts) {scale = 0.125} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @dropout_and_alibi(
// CHECK: table = [0.25, 0.0625, 0.015625, 0.00390625]
// CHECK: backend.rng() {distribution = "BERNOULLI", bernoulli_dist_probability = 0.75}
// CHECK: backend.operation_rng(
cudnn.graph @dropout_and_alibi(%q: !cudnn.tensor<[2, 4, 16, 64], f16>, %n: !cudnn.tensor<[1, 1, 1, 1], i64>) attributes {convention = "frontend"} {
  %y = cudnn.sdpa(%q, %q, %q, seed = %n, offset = %n) {scale = 0.125, right = 0, alibi = true, dropout = 0.25} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @score_mod(
// CHECK: backend.operation_matmul(
// CHECK: mode = "TANH_FWD"
// CHECK: operator = "MAX"
cudnn.graph @score_mod(%q: !cudnn.tensor<[2, 4, 16, 64], f16>) attributes {convention = "frontend"} {
  %y = cudnn.sdpa(%q, %q, %q) {scale = 0.125} : !cudnn.tensor<*, *> score_mod(%s: !cudnn.tensor<[2, 4, 16, 16], f32>) {
    %t = cudnn.pointwise(%s) {mode = "tanh"} : !cudnn.tensor<[2, 4, 16, 16], f32>
    cudnn.return(%t)
  }
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @float8(
// CHECK: data_type = "FP8_E4M3"
// CHECK: operator = "AMAX"
cudnn.graph @float8(%q: !cudnn.tensor<[2, 4, 16, 64], f8e4m3>, %s: !cudnn.tensor<[1, 1, 1, 1], f32>) attributes {convention = "frontend"} {
  %y, %top = cudnn.sdpa(%q, %q, %q, descale_q = %s, descale_k = %s, descale_v = %s, descale_s = %s, scale_s = %s, scale_o = %s) {outputs = ["amax_o"], scale = 0.125} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%y, %top)
}

// -----

// CHECK-LABEL: @attention_gradient(
// CHECK-COUNT-5: backend.operation_matmul(
// CHECK-NOT: backend.operation_matmul(
cudnn.graph @attention_gradient(%q: !cudnn.tensor<[2, 4, 16, 64], f16>, %stats: !cudnn.tensor<[2, 4, 16, 1], f32>) attributes {convention = "frontend"} {
  %dq, %dk, %dv = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats) {scale = 0.125} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%dq, %dk, %dv)
}
