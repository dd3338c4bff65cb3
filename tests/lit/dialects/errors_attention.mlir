// RUN: %exits 1 cudnn-opt %s --split-input-file | filecheck %s

// Attention's refusals: results, dropout, 8-bit scales, lengths, ragged and paged tensors, regions and gradients.

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: has the results (o, stats)
  %y = cudnn.sdpa(%q, %q, %q) {scale = 1.0, outputs = ["stats"]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: 'outputs' lists each of (stats, max, {{.*}}) at most once, not 'dq'
  %y, %y1 = cudnn.sdpa(%q, %q, %q) {scale = 1.0, outputs = ["dq"]} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: 'outputs' lists each of ({{.*}}) at most once, not 'max'
  %y, %y1, %y2 = cudnn.sdpa(%q, %q, %q) {scale = 1.0, outputs = ["max", "max"]} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: lacks the operands for the result 'rng_dump'
  %y, %y1 = cudnn.sdpa(%q, %q, %q) {scale = 1.0, outputs = ["rng_dump"]} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: stats is declared as f16, but is f32
  %y, %y1 = cudnn.sdpa(%q, %q, %q) {scale = 1.0, outputs = ["stats"]} : !cudnn.tensor<*, *>, !cudnn.tensor<*, f16>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: stats is declared as [2, 4, 8, 8], but is [2, 4, 8, 1]
  %y, %y1 = cudnn.sdpa(%q, %q, %q) {scale = 1.0, outputs = ["stats"]} : !cudnn.tensor<*, *>, !cudnn.tensor<[2, 4, 8, 8], f32>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: scale_by must be one number, of rank 4, not f16[2, 4, 8, 16]
  %y = cudnn.sdpa(%q, %q, %q, scale_by = %q) {scale = 1.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: the sink is f16[2, 4, 8, 16], which does not broadcast to [2, 4, 1, 1]
  %y = cudnn.sdpa(%q, %q, %q, sink = %q) {scale = 1.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: 'dropout' above 0 and the seed come together
  %y = cudnn.sdpa(%q, %q, %q) {scale = 1.0, dropout = 0.5} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: 'dropout' is from 0 up to, and not including, 1
  %y = cudnn.sdpa(%q, %q, %q) {scale = 1.0, dropout = 1.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %n: !cudnn.tensor<[1, 1, 1, 1], i64>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: takes seed, offset together or not at all
  %y = cudnn.sdpa(%q, %q, %q, seed = %n) {scale = 1.0, dropout = 0.5} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %n: !cudnn.tensor<[1, 1, 1, 1], i64>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: takes a seed or a mask for dropout, not both
  %y = cudnn.sdpa(%q, %q, %q, seed = %n, offset = %n, keep = %n, keep_scale = %n) {scale = 1.0, dropout = 0.5} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f8e4m3>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: 8-bit floats, and only they, take scales
  %y = cudnn.sdpa(%q, %q, %q) {scale = 1.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f8e4m3>, %s: !cudnn.tensor<[1, 1, 1, 1], f32>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: takes descale_q, descale_k, descale_v, descale_s, scale_s, scale_o together or not at all
  %y = cudnn.sdpa(%q, %q, %q, descale_q = %s) {scale = 1.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %n: !cudnn.tensor<[2, 1, 1, 1], i32>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: takes q_lengths, kv_lengths together or not at all
  %y = cudnn.sdpa(%q, %q, %q, q_lengths = %n) {scale = 1.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %n: !cudnn.tensor<[2, 1, 1, 1], i64>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: q_lengths must be i32[2, 1, 1, 1], not i64[2, 1, 1, 1]
  %y = cudnn.sdpa(%q, %q, %q, q_lengths = %n, kv_lengths = %n) {scale = 1.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %n: !cudnn.tensor<[2, 1, 1, 1], i32>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: lengths need the padding mask, or a score_mod
  %y = cudnn.sdpa(%q, %q, %q, q_lengths = %n, kv_lengths = %n) {scale = 1.0, masks_padding = false} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %starts: !cudnn.tensor<[3, 1, 1, 1], i32>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: q_offsets needs the sequence lengths
  %y = cudnn.sdpa(%q, %q, %q, q_offsets = %starts) {scale = 1.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %n: !cudnn.tensor<[2, 1, 1, 1], i32>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: o_offsets must be i32 or i64[3, 1, 1, 1], not i32[2, 1, 1, 1]
  %y = cudnn.sdpa(%q, %q, %q, q_lengths = %n, kv_lengths = %n, o_offsets = %n) {scale = 1.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %n: !cudnn.tensor<[2, 1, 1, 1], i32>, %pool: !cudnn.tensor<[6, 2, 16, 16], f16>, %table: !cudnn.tensor<[2, 1, 3, 1], i32>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: k_pages needs the sequence lengths
  %y = cudnn.sdpa(%q, %pool, %pool, k_pages = %table, v_pages = %table) {scale = 1.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %n: !cudnn.tensor<[2, 1, 1, 1], i32>, %pool: !cudnn.tensor<[6, 2, 16, 16], f16>, %table: !cudnn.tensor<[1, 1, 3, 1], i32>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: k_pages must be i32[2, 1, pages, 1], not i32[1, 1, 3, 1]
  %y = cudnn.sdpa(%q, %pool, %pool, q_lengths = %n, kv_lengths = %n, k_pages = %table, v_pages = %table) {scale = 1.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %n: !cudnn.tensor<[2, 1, 1, 1], i32>, %pool: !cudnn.tensor<[6, 2, 16, 16], f16>, %table: !cudnn.tensor<[2, 1, 3, 1], i32>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: the pages of k_pages do not hold 49 keys
  %y = cudnn.sdpa(%q, %pool, %pool, q_lengths = %n, kv_lengths = %n, k_pages = %table, v_pages = %table) {scale = 1.0, keys = 49} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %bits: !cudnn.tensor<[2, 4, 1, 2], u8>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: block_mask must be u8[2, 4, 1, 1], not u8[2, 4, 1, 2]
  %y = cudnn.sdpa(%q, %q, %q, block_mask = %bits) {scale = 1.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: only a region takes unnamed operands
  %y = cudnn.sdpa(%q, %q, %q, %q) {scale = 1.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: score_mod takes 1 of f32[2, 4, 8, 8], then the unnamed operands
  %y = cudnn.sdpa(%q, %q, %q) {scale = 1.0} : !cudnn.tensor<*, *> score_mod(%s: !cudnn.tensor<[2, 4, 8, 8], f16>) {
    cudnn.return(%s)
  }
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: an operand of score_mod is f16[2, 4, 8, 16], which does not broadcast to [2, 4, 8, 8]
  %y = cudnn.sdpa(%q, %q, %q, %q) {scale = 1.0} : !cudnn.tensor<*, *> score_mod(%s: !cudnn.tensor<[2, 4, 8, 8], f32>, %t: !cudnn.tensor<[2, 4, 8, 16], f16>) {
    cudnn.return(%s)
  }
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: needs the type of every value in score_mod
  %y = cudnn.sdpa(%q, %q, %q) {scale = 1.0} : !cudnn.tensor<*, *> score_mod(%s: !cudnn.tensor<[2, 4, 8, 8], f32>) {
    %t = cudnn.pointwise(%s) {mode = "neg"} : !cudnn.tensor<*, *>
    cudnn.return(%t)
  }
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: score_mod must end in a cudnn.return of [2, 4, 8, 8]
  %y = cudnn.sdpa(%q, %q, %q) {scale = 1.0} : !cudnn.tensor<*, *> score_mod(%s: !cudnn.tensor<[2, 4, 8, 8], f32>) {
    cudnn.return()
  }
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %stats: !cudnn.tensor<[2, 4, 8, 1], f32>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa_backward: has the results (dq, dk, dv)
  %y = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats) {scale = 1.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %stats: !cudnn.tensor<[2, 4, 8, 1], f32>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa_backward: d_o must be floats of [2, 4, 8, 16], not f32[2, 4, 8, 1]
  %y, %y1, %y2 = cudnn.sdpa_backward(%q, %q, %q, %q, %stats, %stats) {scale = 1.0} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %stats: !cudnn.tensor<[2, 4, 8, 1], f16>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa_backward: stats must be f32[2, 4, 8, 1], not f16[2, 4, 8, 1]
  %y, %y1, %y2 = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats) {scale = 1.0} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %stats: !cudnn.tensor<[2, 4, 8, 1], f32>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa_backward: lacks the operands for the result 'd_bias'
  %y, %y1, %y2, %y3 = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats) {scale = 1.0, outputs = ["d_bias"]} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %stats: !cudnn.tensor<[2, 4, 8, 1], f32>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa_backward: cannot take 'k_pages' here
  %y, %y1, %y2 = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats, k_pages = %q) {scale = 1.0} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %stats: !cudnn.tensor<[2, 4, 8, 1], f32>) {
  // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa_backward: score_mod_bprop takes 2 of f32[2, 4, 8, 8], then the unnamed operands
  %y, %y1, %y2 = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats) {scale = 1.0} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *> score_mod(%s: !cudnn.tensor<[2, 4, 8, 8], f32>) {
    cudnn.return(%s)
  } score_mod_bprop(%loss: !cudnn.tensor<[2, 4, 8, 8], f32>) {
    cudnn.return(%loss)
  }
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %outer: !cudnn.tensor<[2, 4, 8, 8], f32>) {
  %y = cudnn.sdpa(%q, %q, %q) {scale = 1.0} : !cudnn.tensor<*, *> score_mod(%s: !cudnn.tensor<[2, 4, 8, 8], f32>) {
    // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.softmax: has no place in cudnn.sdpa
    %t = cudnn.softmax(%s) {axes = [3]} : !cudnn.tensor<[2, 4, 8, 8], f32>
    cudnn.return(%t)
  }
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 8, 16], f16>, %outer: !cudnn.tensor<[2, 4, 8, 8], f32>) {
  %y = cudnn.sdpa(%q, %q, %q) {scale = 1.0} : !cudnn.tensor<*, *> score_mod(%s: !cudnn.tensor<[2, 4, 8, 8], f32>) {
    // CHECK: error: invalid: {{.*}}errors_attention.mlir:[[# @LINE + 1]]: cudnn.pointwise: uses a value that is not defined before it in its region
    %t = cudnn.pointwise(%s, %outer) {mode = "add"} : !cudnn.tensor<[2, 4, 8, 8], f32>
    cudnn.return(%t)
  }
  cudnn.return(%y)
}
