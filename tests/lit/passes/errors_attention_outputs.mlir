// RUN: %exits 1 cudnn-opt %s --split-input-file -p apply-defaults,infer-shapes | filecheck %s

// Under Frontend's convention, a result of attention declares all of its layout or none, with contiguous rows.

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f16>) attributes {convention = "frontend"} {
  // CHECK: error: invalid: {{.*}}errors_attention_outputs.mlir:[[# @LINE + 1]]: cudnn.sdpa: o must declare both its dims and its strides, or neither
  %y, %y1 = cudnn.sdpa(%q, %q, %q) {outputs = ["stats"], scale = 0.125} : !cudnn.tensor<[2, 4, 16, 64], *>, !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f16>) attributes {convention = "frontend"} {
  // CHECK: error: invalid: {{.*}}errors_attention_outputs.mlir:[[# @LINE + 1]]: cudnn.sdpa: strides [4096, 1024, 64, 1] need a shape of rank 4
  %y, %y1 = cudnn.sdpa(%q, %q, %q) {outputs = ["stats"], scale = 0.125} : !cudnn.tensor<*, *, strides [4096, 1024, 64, 1]>, !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f16>) attributes {convention = "frontend"} {
  // CHECK: error: unsupported: {{.*}}errors_attention_outputs.mlir:[[# @LINE + 1]]: cudnn.sdpa: the last stride of o must be 1, not 2
  %y, %y1 = cudnn.sdpa(%q, %q, %q) {outputs = ["stats"], scale = 0.125} : !cudnn.tensor<[2, 4, 16, 64], *, strides [8192, 2048, 128, 2]>, !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f16>) attributes {convention = "frontend"} {
  // CHECK: error: invalid: {{.*}}errors_attention_outputs.mlir:[[# @LINE + 1]]: cudnn.sdpa: stats must declare both its dims and its strides, or neither
  %y, %y1 = cudnn.sdpa(%q, %q, %q) {outputs = ["stats"], scale = 0.125} : !cudnn.tensor<*, *>, !cudnn.tensor<[2, 4, 16, 1], *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f16>) attributes {convention = "frontend"} {
  // CHECK: error: invalid: {{.*}}errors_attention_outputs.mlir:[[# @LINE + 1]]: cudnn.sdpa: strides [4096, 1024, 64, 1] need a shape of rank 4
  %y, %y1 = cudnn.sdpa(%q, %q, %q) {outputs = ["stats"], scale = 0.125} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *, strides [4096, 1024, 64, 1]>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f16>, %stats: !cudnn.tensor<[2, 4, 16, 1], f32>) attributes {convention = "frontend"} {
  // CHECK: error: invalid: {{.*}}errors_attention_outputs.mlir:[[# @LINE + 1]]: cudnn.sdpa_backward: dq must declare both its dims and its strides, or neither
  %y, %y1, %y2 = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats) {scale = 0.125} : !cudnn.tensor<[2, 4, 16, 64], *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f16>, %stats: !cudnn.tensor<[2, 4, 16, 1], f32>) attributes {convention = "frontend"} {
  // CHECK: error: invalid: {{.*}}errors_attention_outputs.mlir:[[# @LINE + 1]]: cudnn.sdpa_backward: strides [4096, 1024, 64, 1] need a shape of rank 4
  %y, %y1, %y2 = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats) {scale = 0.125} : !cudnn.tensor<*, *, strides [4096, 1024, 64, 1]>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f16>, %stats: !cudnn.tensor<[2, 4, 16, 1], f32>) attributes {convention = "frontend"} {
  // CHECK: error: unsupported: {{.*}}errors_attention_outputs.mlir:[[# @LINE + 1]]: cudnn.sdpa_backward: the last stride of dq must be 1, not 2
  %y, %y1, %y2 = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats) {scale = 0.125} : !cudnn.tensor<[2, 4, 16, 64], *, strides [8192, 2048, 128, 2]>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f16>, %stats: !cudnn.tensor<[2, 4, 16, 1], f32>) attributes {convention = "frontend"} {
  // CHECK: error: invalid: {{.*}}errors_attention_outputs.mlir:[[# @LINE + 1]]: cudnn.sdpa_backward: dk must declare both its dims and its strides, or neither
  %y, %y1, %y2 = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats) {scale = 0.125} : !cudnn.tensor<*, *>, !cudnn.tensor<[2, 4, 16, 64], *>, !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f16>, %stats: !cudnn.tensor<[2, 4, 16, 1], f32>) attributes {convention = "frontend"} {
  // CHECK: error: unsupported: {{.*}}errors_attention_outputs.mlir:[[# @LINE + 1]]: cudnn.sdpa_backward: the last stride of dk must be 1, not 2
  %y, %y1, %y2 = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats) {scale = 0.125} : !cudnn.tensor<*, *>, !cudnn.tensor<[2, 4, 16, 64], *, strides [8192, 2048, 128, 2]>, !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f16>, %stats: !cudnn.tensor<[2, 4, 16, 1], f32>) attributes {convention = "frontend"} {
  // CHECK: error: invalid: {{.*}}errors_attention_outputs.mlir:[[# @LINE + 1]]: cudnn.sdpa_backward: dv must declare both its dims and its strides, or neither
  %y, %y1, %y2 = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats) {scale = 0.125} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<[2, 4, 16, 64], *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f16>, %stats: !cudnn.tensor<[2, 4, 16, 1], f32>) attributes {convention = "frontend"} {
  // CHECK: error: unsupported: {{.*}}errors_attention_outputs.mlir:[[# @LINE + 1]]: cudnn.sdpa_backward: the last stride of dv must be 1, not 2
  %y, %y1, %y2 = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats) {scale = 0.125} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<[2, 4, 16, 64], *, strides [8192, 2048, 128, 2]>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f8e4m3>, %s: !cudnn.tensor<[1, 1, 1, 1], f32>) attributes {convention = "frontend"} {
  // CHECK: error: invalid: {{.*}}errors_attention_outputs.mlir:[[# @LINE + 1]]: cudnn.sdpa: o must declare both its dims and its strides, or neither
  %y, %y1 = cudnn.sdpa(%q, %q, %q, descale_q = %s, descale_k = %s, descale_v = %s, descale_s = %s, scale_s = %s, scale_o = %s) {outputs = ["stats"], scale = 0.125} : !cudnn.tensor<[2, 4, 16, 64], *>, !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f8e4m3>, %s: !cudnn.tensor<[1, 1, 1, 1], f32>) attributes {convention = "frontend"} {
  // CHECK: error: invalid: {{.*}}errors_attention_outputs.mlir:[[# @LINE + 1]]: cudnn.sdpa: strides [4096, 1024, 64, 1] need a shape of rank 4
  %y, %y1 = cudnn.sdpa(%q, %q, %q, descale_q = %s, descale_k = %s, descale_v = %s, descale_s = %s, scale_s = %s, scale_o = %s) {outputs = ["stats"], scale = 0.125} : !cudnn.tensor<*, *, strides [4096, 1024, 64, 1]>, !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f8e4m3>, %s: !cudnn.tensor<[1, 1, 1, 1], f32>) attributes {convention = "frontend"} {
  // CHECK: error: unsupported: {{.*}}errors_attention_outputs.mlir:[[# @LINE + 1]]: cudnn.sdpa: the last stride of o must be 1, not 2
  %y, %y1 = cudnn.sdpa(%q, %q, %q, descale_q = %s, descale_k = %s, descale_v = %s, descale_s = %s, scale_s = %s, scale_o = %s) {outputs = ["stats"], scale = 0.125} : !cudnn.tensor<[2, 4, 16, 64], *, strides [8192, 2048, 128, 2]>, !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f8e4m3>, %stats: !cudnn.tensor<[2, 4, 16, 1], f32>, %s: !cudnn.tensor<[1, 1, 1, 1], f32>) attributes {convention = "frontend"} {
  // CHECK: error: invalid: {{.*}}errors_attention_outputs.mlir:[[# @LINE + 1]]: cudnn.sdpa_backward: dq must declare both its dims and its strides, or neither
  %y, %y1, %y2 = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats, descale_q = %s, descale_k = %s, descale_v = %s, descale_s = %s, scale_s = %s, descale_o = %s, descale_d_o = %s, descale_dp = %s, scale_dq = %s, scale_dk = %s, scale_dv = %s, scale_dp = %s) {scale = 0.125} : !cudnn.tensor<[2, 4, 16, 64], *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f8e4m3>, %stats: !cudnn.tensor<[2, 4, 16, 1], f32>, %s: !cudnn.tensor<[1, 1, 1, 1], f32>) attributes {convention = "frontend"} {
  // CHECK: error: invalid: {{.*}}errors_attention_outputs.mlir:[[# @LINE + 1]]: cudnn.sdpa_backward: strides [4096, 1024, 64, 1] need a shape of rank 4
  %y, %y1, %y2 = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats, descale_q = %s, descale_k = %s, descale_v = %s, descale_s = %s, scale_s = %s, descale_o = %s, descale_d_o = %s, descale_dp = %s, scale_dq = %s, scale_dk = %s, scale_dv = %s, scale_dp = %s) {scale = 0.125} : !cudnn.tensor<*, *, strides [4096, 1024, 64, 1]>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f8e4m3>, %stats: !cudnn.tensor<[2, 4, 16, 1], f32>, %s: !cudnn.tensor<[1, 1, 1, 1], f32>) attributes {convention = "frontend"} {
  // CHECK: error: unsupported: {{.*}}errors_attention_outputs.mlir:[[# @LINE + 1]]: cudnn.sdpa_backward: the last stride of dq must be 1, not 2
  %y, %y1, %y2 = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats, descale_q = %s, descale_k = %s, descale_v = %s, descale_s = %s, scale_s = %s, descale_o = %s, descale_d_o = %s, descale_dp = %s, scale_dq = %s, scale_dk = %s, scale_dv = %s, scale_dp = %s) {scale = 0.125} : !cudnn.tensor<[2, 4, 16, 64], *, strides [8192, 2048, 128, 2]>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%y)
}
