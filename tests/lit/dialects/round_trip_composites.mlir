// RUN: cudnn-opt %s --split-input-file -o %t
// RUN: filecheck %s --input-file %t
// RUN: cudnn-opt %t --split-input-file | diff %t -

// The composite ops print as they were written, with their optional operands, results and regions.

// CHECK: cudnn.graph @attention_results(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %n: !cudnn.tensor<[1, 1, 1, 1], i64>, %sink: !cudnn.tensor<[1, 4, 1, 1], f32>) attributes {convention = "frontend"} {
cudnn.graph @attention_results(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %n: !cudnn.tensor<[1, 1, 1, 1], i64>, %sink: !cudnn.tensor<[1, 4, 1, 1], f32>) attributes {convention = "frontend"} {
  // CHECK-NEXT: %o, %stats = cudnn.sdpa(%q, %q, %q) {outputs = ["stats"], scale = 0.25, implementation = "unified"} : !cudnn.tensor<[2, 4, 8, 16], f16, strides [512, 16, 64, 1]>, !cudnn.tensor<*, *>
  %o, %stats = cudnn.sdpa(%q, %q, %q) {outputs = ["stats"], scale = 0.25, implementation = "unified"} : !cudnn.tensor<[2, 4, 8, 16], f16, strides [512, 16, 64, 1]>, !cudnn.tensor<*, *>
  // CHECK-NEXT: %p, %top, %sum, %kept = cudnn.sdpa(%q, %q, %q, sink = %sink, seed = %n, offset = %n) {outputs = ["max", "sum_exp", "rng_dump"], scale = 1.0, right = 0, alibi = true, dropout = 0.5, softmax_precision = f32} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  %p, %top, %sum, %kept = cudnn.sdpa(%q, %q, %q, sink = %sink, seed = %n, offset = %n) {outputs = ["max", "sum_exp", "rng_dump"], scale = 1.0, right = 0, alibi = true, dropout = 0.5, softmax_precision = f32} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%o, %stats, %p, %top, %sum, %kept)
}

// -----

// CHECK: cudnn.graph @pages(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %pool: !cudnn.tensor<[6, 2, 16, 16], f16>, %table: !cudnn.tensor<[2, 1, 3, 1], i32>, %lengths: !cudnn.tensor<[2, 1, 1, 1], i32>) {
cudnn.graph @pages(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %pool: !cudnn.tensor<[6, 2, 16, 16], f16>, %table: !cudnn.tensor<[2, 1, 3, 1], i32>, %lengths: !cudnn.tensor<[2, 1, 1, 1], i32>) {
  // CHECK-NEXT: %o = cudnn.sdpa(%q, %pool, %pool, q_lengths = %lengths, kv_lengths = %lengths, k_pages = %table, v_pages = %table) {scale = 0.25, keys = 40} : !cudnn.tensor<*, *>
  %o = cudnn.sdpa(%q, %pool, %pool, q_lengths = %lengths, kv_lengths = %lengths, k_pages = %table, v_pages = %table) {scale = 0.25, keys = 40} : !cudnn.tensor<*, *>
  cudnn.return(%o)
}

// -----

// CHECK: cudnn.graph @ragged(%q: !cudnn.tensor<[2, 4, 8, 16], f16, strides [512, 16, 64, 1]>, %stats: !cudnn.tensor<[2, 4, 8, 1], f32>, %lengths: !cudnn.tensor<[2, 1, 1, 1], i32>, %starts: !cudnn.tensor<[3, 1, 1, 1], i64>) {
cudnn.graph @ragged(%q: !cudnn.tensor<[2, 4, 8, 16], f16, strides [512, 16, 64, 1]>, %stats: !cudnn.tensor<[2, 4, 8, 1], f32>, %lengths: !cudnn.tensor<[2, 1, 1, 1], i32>, %starts: !cudnn.tensor<[3, 1, 1, 1], i64>) {
  // CHECK-NEXT: %o = cudnn.sdpa(%q, %q, %q, q_lengths = %lengths, kv_lengths = %lengths, q_offsets = %starts, k_offsets = %starts, v_offsets = %starts, o_offsets = %starts) {scale = 0.25} : !cudnn.tensor<*, *>
  %o = cudnn.sdpa(%q, %q, %q, q_lengths = %lengths, kv_lengths = %lengths, q_offsets = %starts, k_offsets = %starts, v_offsets = %starts, o_offsets = %starts) {scale = 0.25} : !cudnn.tensor<*, *>
  // CHECK-NEXT: %dq, %dk, %dv = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats, q_lengths = %lengths, kv_lengths = %lengths, q_offsets = %starts, dq_offsets = %starts) {scale = 0.25, q_tokens = 12, kv_tokens = 12} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  %dq, %dk, %dv = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats, q_lengths = %lengths, kv_lengths = %lengths, q_offsets = %starts, dq_offsets = %starts) {scale = 0.25, q_tokens = 12, kv_tokens = 12} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%o, %dq, %dk, %dv)
}

// -----

// CHECK: cudnn.graph @block_mask(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %bits: !cudnn.tensor<[2, 4, 1, 1], u8>) {
cudnn.graph @block_mask(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %bits: !cudnn.tensor<[2, 4, 1, 1], u8>) {
  // CHECK-NEXT: %o = cudnn.sdpa(%q, %q, %q, block_mask = %bits) {scale = 0.25} : !cudnn.tensor<*, *>
  %o = cudnn.sdpa(%q, %q, %q, block_mask = %bits) {scale = 0.25} : !cudnn.tensor<*, *>
  cudnn.return(%o)
}

// -----

// CHECK: cudnn.graph @float8(%q: !cudnn.tensor<[2, 4, 8, 16], f8e4m3>, %s: !cudnn.tensor<[1, 1, 1, 1], f32>, %stats: !cudnn.tensor<[2, 4, 8, 1], f32>) {
cudnn.graph @float8(%q: !cudnn.tensor<[2, 4, 8, 16], f8e4m3>, %s: !cudnn.tensor<[1, 1, 1, 1], f32>, %stats: !cudnn.tensor<[2, 4, 8, 1], f32>) {
  // CHECK-NEXT: %o, %top = cudnn.sdpa(%q, %q, %q, descale_q = %s, descale_k = %s, descale_v = %s, descale_s = %s, scale_s = %s, scale_o = %s) {outputs = ["amax_o"], scale = 0.25} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  %o, %top = cudnn.sdpa(%q, %q, %q, descale_q = %s, descale_k = %s, descale_v = %s, descale_s = %s, scale_s = %s, scale_o = %s) {outputs = ["amax_o"], scale = 0.25} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  // CHECK-NEXT: %dq, %dk, %dv, %largest = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats, descale_q = %s, descale_k = %s, descale_v = %s, descale_s = %s, scale_s = %s, descale_o = %s, descale_d_o = %s, descale_dp = %s, scale_dq = %s, scale_dk = %s, scale_dv = %s, scale_dp = %s) {outputs = ["amax_dp"], scale = 0.25} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  %dq, %dk, %dv, %largest = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats, descale_q = %s, descale_k = %s, descale_v = %s, descale_s = %s, scale_s = %s, descale_o = %s, descale_d_o = %s, descale_dp = %s, scale_dq = %s, scale_dk = %s, scale_dv = %s, scale_dp = %s) {outputs = ["amax_dp"], scale = 0.25} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%o, %top, %dq, %dk, %dv, %largest)
}

// -----

// CHECK: cudnn.graph @score_mod(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %cap: !cudnn.tensor<[1, 1, 1, 1], f32>) {
cudnn.graph @score_mod(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %cap: !cudnn.tensor<[1, 1, 1, 1], f32>) {
  // CHECK-NEXT: %o = cudnn.sdpa(%q, %q, %q, %cap) {scale = 0.25} : !cudnn.tensor<*, *> score_mod(%scores: !cudnn.tensor<[2, 4, 8, 8], f32>, %limit: !cudnn.tensor<[1, 1, 1, 1], f32>) {
  %o = cudnn.sdpa(%q, %q, %q, %cap) {scale = 0.25} : !cudnn.tensor<*, *> score_mod(%scores: !cudnn.tensor<[2, 4, 8, 8], f32>, %limit: !cudnn.tensor<[1, 1, 1, 1], f32>) {
    // CHECK-NEXT: %capped = cudnn.pointwise(%scores, %limit) {mode = "minimum"} : !cudnn.tensor<[2, 4, 8, 8], f32>
    %capped = cudnn.pointwise(%scores, %limit) {mode = "minimum"} : !cudnn.tensor<[2, 4, 8, 8], f32>
    cudnn.return(%capped)
  }
  cudnn.return(%o)
}

// -----

// CHECK: cudnn.graph @gradients(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %stats: !cudnn.tensor<[2, 4, 8, 1], f32>, %bias: !cudnn.tensor<[1, 4, 8, 8], f16>, %sink: !cudnn.tensor<[1, 4, 1, 1], f32>) {
cudnn.graph @gradients(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %stats: !cudnn.tensor<[2, 4, 8, 1], f32>, %bias: !cudnn.tensor<[1, 4, 8, 8], f16>, %sink: !cudnn.tensor<[1, 4, 1, 1], f32>) {
  // CHECK-NEXT: %dq, %dk, %dv, %d_bias, %d_sink = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats, bias = %bias, sink = %sink) {outputs = ["d_bias", "d_sink"], scale = 0.25, left = 3, deterministic = true} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  %dq, %dk, %dv, %d_bias, %d_sink = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats, bias = %bias, sink = %sink) {outputs = ["d_bias", "d_sink"], scale = 0.25, left = 3, deterministic = true} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%dq, %dk, %dv, %d_bias, %d_sink)
}

// -----

// CHECK: cudnn.graph @score_mod_bprop(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %stats: !cudnn.tensor<[2, 4, 8, 1], f32>) {
cudnn.graph @score_mod_bprop(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %stats: !cudnn.tensor<[2, 4, 8, 1], f32>) {
  // CHECK-NEXT: %dq, %dk, %dv = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats) {scale = 0.25} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *> score_mod(%scores: !cudnn.tensor<[2, 4, 8, 8], f32>) {
  %dq, %dk, %dv = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats) {scale = 0.25} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *> score_mod(%scores: !cudnn.tensor<[2, 4, 8, 8], f32>) {
    // CHECK-NEXT: %squashed = cudnn.pointwise(%scores) {mode = "tanh"} : !cudnn.tensor<[2, 4, 8, 8], f32>
    %squashed = cudnn.pointwise(%scores) {mode = "tanh"} : !cudnn.tensor<[2, 4, 8, 8], f32>
    cudnn.return(%squashed)
  // CHECK: } score_mod_bprop(%loss: !cudnn.tensor<[2, 4, 8, 8], f32>, %before: !cudnn.tensor<[2, 4, 8, 8], f32>) {
  } score_mod_bprop(%loss: !cudnn.tensor<[2, 4, 8, 8], f32>, %before: !cudnn.tensor<[2, 4, 8, 8], f32>) {
    // CHECK: %gradient = cudnn.activation(%before, loss = %loss) {mode = "tanh"} : !cudnn.tensor<[2, 4, 8, 8], f32>
    %gradient = cudnn.activation(%before, loss = %loss) {mode = "tanh"} : !cudnn.tensor<[2, 4, 8, 8], f32>
    cudnn.return(%gradient)
  }
  cudnn.return(%dq, %dk, %dv)
}

// -----

// CHECK: cudnn.graph @norms(%x: !cudnn.tensor<[2, 8, 4, 4], f16>, %c: !cudnn.tensor<[1, 8, 1, 1], f32>, %number: !cudnn.tensor<[1], f32>) attributes {by_value = [2]} {
cudnn.graph @norms(%x: !cudnn.tensor<[2, 8, 4, 4], f16>, %c: !cudnn.tensor<[1, 8, 1, 1], f32>, %number: !cudnn.tensor<[1], f32>) attributes {by_value = [2]} {
  // CHECK-NEXT: %e = cudnn.by_value(%number) {shape = [1, 1, 1, 1]} : !cudnn.tensor<*, *>
  %e = cudnn.by_value(%number) {shape = [1, 1, 1, 1]} : !cudnn.tensor<*, *>
  // CHECK-NEXT: %y, %mean, %r, %next = cudnn.normalize(%x, %e, scale = %c, bias = %c, running_mean = %c, running_variance = %c, momentum = %e) {outputs = ["mean", "inv_variance", "running_mean"], kind = "batch", axes = [0, 2, 3]} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  %y, %mean, %r, %next = cudnn.normalize(%x, %e, scale = %c, bias = %c, running_mean = %c, running_variance = %c, momentum = %e) {outputs = ["mean", "inv_variance", "running_mean"], kind = "batch", axes = [0, 2, 3]} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  // CHECK-NEXT: %z = cudnn.normalize(%x, %e) {kind = "rms", axes = [1, 2, 3]} : !cudnn.tensor<*, *>
  %z = cudnn.normalize(%x, %e) {kind = "rms", axes = [1, 2, 3]} : !cudnn.tensor<*, *>
  // CHECK-NEXT: %dx, %d_scale, %d_bias = cudnn.normalize_backward(%x, %x, %c, mean = %c, scale = %c) {outputs = ["d_scale", "d_bias"], kind = "batch", axes = [0, 2, 3]} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  %dx, %d_scale, %d_bias = cudnn.normalize_backward(%x, %x, %c, mean = %c, scale = %c) {outputs = ["d_scale", "d_bias"], kind = "batch", axes = [0, 2, 3]} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%y, %mean, %r, %next, %z, %dx, %d_scale, %d_bias)
}

// -----

// CHECK: cudnn.graph @activations(%x: !cudnn.tensor<[4, 8], f16>) {
cudnn.graph @activations(%x: !cudnn.tensor<[4, 8], f16>) {
  // CHECK-NEXT: %a = cudnn.activation(%x) {mode = "relu", lower = -1.0, upper = 6.0, slope = 0.5} : !cudnn.tensor<*, *>
  %a = cudnn.activation(%x) {mode = "relu", lower = -1.0, upper = 6.0, slope = 0.5} : !cudnn.tensor<*, *>
  // CHECK-NEXT: %b = cudnn.activation(%x, loss = %x) {mode = "silu", beta = 1.5} : !cudnn.tensor<*, *>
  %b = cudnn.activation(%x, loss = %x) {mode = "silu", beta = 1.5} : !cudnn.tensor<*, *>
  // CHECK-NEXT: %c = cudnn.gen_index(%x) {axis = 1} : !cudnn.tensor<*, *>
  %c = cudnn.gen_index(%x) {axis = 1} : !cudnn.tensor<*, *>
  cudnn.return(%a, %b, %c)
}

// -----

// CHECK: cudnn.graph @convolution_gradients(%x: !cudnn.tensor<[2, 4, 8, 8], f32>, %w: !cudnn.tensor<[6, 2, 3, 3], f32>, %loss: !cudnn.tensor<[2, 6, 4, 5], f32>) {
cudnn.graph @convolution_gradients(%x: !cudnn.tensor<[2, 4, 8, 8], f32>, %w: !cudnn.tensor<[6, 2, 3, 3], f32>, %loss: !cudnn.tensor<[2, 6, 4, 5], f32>) {
  // CHECK-NEXT: %dx = cudnn.conv_dgrad(%loss, %w) {stride = [2, 1], dilation = [1, 2], pad_low = [1, 0], pad_high = [0, 1], groups = 2, size = [8, 8], tf32 = true} : !cudnn.tensor<*, *>
  %dx = cudnn.conv_dgrad(%loss, %w) {stride = [2, 1], dilation = [1, 2], pad_low = [1, 0], pad_high = [0, 1], groups = 2, size = [8, 8], tf32 = true} : !cudnn.tensor<*, *>
  // CHECK-NEXT: %dw = cudnn.conv_wgrad(%x, %loss) {stride = [2, 1], dilation = [1, 2], pad_low = [1, 0], pad_high = [0, 1], groups = 2, size = [3, 3]} : !cudnn.tensor<*, *>
  %dw = cudnn.conv_wgrad(%x, %loss) {stride = [2, 1], dilation = [1, 2], pad_low = [1, 0], pad_high = [0, 1], groups = 2, size = [3, 3]} : !cudnn.tensor<*, *>
  cudnn.return(%dx, %dw)
}

// -----

// CHECK: cudnn.graph @experts(%x: !cudnn.tensor<[1, 8, 16], f16>, %w: !cudnn.tensor<[4, 16, 32], f16>, %starts: !cudnn.tensor<[4, 1, 1], i32>, %index: !cudnn.tensor<[1, 8, 1], i32>) {
cudnn.graph @experts(%x: !cudnn.tensor<[1, 8, 16], f16>, %w: !cudnn.tensor<[4, 16, 32], f16>, %starts: !cudnn.tensor<[4, 1, 1], i32>, %index: !cudnn.tensor<[1, 8, 1], i32>) {
  // CHECK-NEXT: %a = cudnn.grouped_matmul(%x, %w, %starts) : !cudnn.tensor<*, *>
  %a = cudnn.grouped_matmul(%x, %w, %starts) : !cudnn.tensor<*, *>
  // CHECK-NEXT: %b = cudnn.grouped_matmul(%x, %w, %starts, token_index = %index) : !cudnn.tensor<*, *>
  %b = cudnn.grouped_matmul(%x, %w, %starts, token_index = %index) : !cudnn.tensor<*, *>
  // CHECK-NEXT: %c = cudnn.grouped_matmul(%x, %w, %starts, token_index = %index, token_ks = %index) {top_k = 2} : !cudnn.tensor<*, *>
  %c = cudnn.grouped_matmul(%x, %w, %starts, token_index = %index, token_ks = %index) {top_k = 2} : !cudnn.tensor<*, *>
  cudnn.return(%a, %b, %c)
}
