// RUN: %exits 1 cudnn-opt %s --split-input-file -p apply-defaults,infer-shapes,infer-layouts,gate | filecheck %s

// Attention that cuDNN refuses and that has no parts. The error gives both sides' reasons.

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f32>, %n: !cudnn.tensor<[2, 1, 1, 1], i32>, %starts: !cudnn.tensor<[3, 1, 1, 1], i32>) {
  // CHECK: error: unsupported: {{.*}}errors_gate.mlir:[[# @LINE + 1]]: cudnn.sdpa: no engine takes it: attention: {{.*}}; cudnn: attention takes bf16{{.*}}; cudnnc: attention on ragged tensors has no form that stores its scores
  %y = cudnn.sdpa(%q, %q, %q, q_lengths = %n, kv_lengths = %n, q_offsets = %starts) {scale = 0.125} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 20], f16>, %n: !cudnn.tensor<[1, 1, 1, 1], i64>) {
  // CHECK: error: unsupported: {{.*}}errors_gate.mlir:[[# @LINE + 1]]: cudnn.sdpa: no engine takes it: attention: {{.*}}; cudnn: head dims are multiples of 8{{.*}}; cudnnc: dropout from a seed runs on cuDNN alone
  %y = cudnn.sdpa(%q, %q, %q, seed = %n, offset = %n) {scale = 0.125, dropout = 0.5} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f16>) {
  // CHECK: error: unsupported: {{.*}}errors_gate.mlir:[[# @LINE + 1]]: cudnn.sdpa: no engine takes it: attention: {{.*}}; cudnn: has no form of softmax_precision; cudnnc: softmax_precision must be f32
  %y = cudnn.sdpa(%q, %q, %q) {scale = 0.125, softmax_precision = f16} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}
