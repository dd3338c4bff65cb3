// RUN: %exits 1 cudnn-opt %s --split-input-file -p compile | filecheck %s

// cuDNN's unified op would read f32 out of bounds. Each port is refused, whether it declares f32 or gets it by default.

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f32>, %k: !cudnn.tensor<[2, 4, 16, 64], f16>, %v: !cudnn.tensor<[2, 4, 16, 64], f16>) attributes {convention = "frontend"} {
  // CHECK: error: unsupported: {{.*}}errors_unified_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: unified attention cannot compute fp32, which Q is
  %y = cudnn.sdpa(%q, %k, %v) {scale = 0.125, implementation = "unified"} : !cudnn.tensor<*, f16>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f16>, %k: !cudnn.tensor<[2, 4, 16, 64], f32>, %v: !cudnn.tensor<[2, 4, 16, 64], f16>) attributes {convention = "frontend"} {
  // CHECK: error: unsupported: {{.*}}errors_unified_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: unified attention cannot compute fp32, which K is
  %y = cudnn.sdpa(%q, %k, %v) {scale = 0.125, implementation = "unified"} : !cudnn.tensor<*, f16>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f16>, %k: !cudnn.tensor<[2, 4, 16, 64], f16>, %v: !cudnn.tensor<[2, 4, 16, 64], f32>) attributes {convention = "frontend"} {
  // CHECK: error: unsupported: {{.*}}errors_unified_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: unified attention cannot compute fp32, which V is
  %y = cudnn.sdpa(%q, %k, %v) {scale = 0.125, implementation = "unified"} : !cudnn.tensor<*, f16>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f16>, %k: !cudnn.tensor<[2, 4, 16, 64], f16>, %v: !cudnn.tensor<[2, 4, 16, 64], f16>) attributes {convention = "frontend"} {
  // CHECK: error: unsupported: {{.*}}errors_unified_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: unified attention cannot compute fp32, which O is
  %y = cudnn.sdpa(%q, %k, %v) {scale = 0.125, implementation = "unified"} : !cudnn.tensor<*, f32>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], *>, %k: !cudnn.tensor<[2, 4, 16, 64], f16>, %v: !cudnn.tensor<[2, 4, 16, 64], f16>) attributes {io_dtype = f32, convention = "frontend"} {
  // CHECK: error: unsupported: {{.*}}errors_unified_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: unified attention cannot compute fp32, which Q is
  %y = cudnn.sdpa(%q, %k, %v) {scale = 0.125, implementation = "unified"} : !cudnn.tensor<*, f16>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f16>, %k: !cudnn.tensor<[2, 4, 16, 64], *>, %v: !cudnn.tensor<[2, 4, 16, 64], f16>) attributes {io_dtype = f32, convention = "frontend"} {
  // CHECK: error: unsupported: {{.*}}errors_unified_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: unified attention cannot compute fp32, which K is
  %y = cudnn.sdpa(%q, %k, %v) {scale = 0.125, implementation = "unified"} : !cudnn.tensor<*, f16>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f16>, %k: !cudnn.tensor<[2, 4, 16, 64], f16>, %v: !cudnn.tensor<[2, 4, 16, 64], *>) attributes {io_dtype = f32, convention = "frontend"} {
  // CHECK: error: unsupported: {{.*}}errors_unified_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: unified attention cannot compute fp32, which V is
  %y = cudnn.sdpa(%q, %k, %v) {scale = 0.125, implementation = "unified"} : !cudnn.tensor<*, f16>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f16>, %k: !cudnn.tensor<[2, 4, 16, 64], f16>, %v: !cudnn.tensor<[2, 4, 16, 64], f16>) attributes {io_dtype = f32, convention = "frontend"} {
  // CHECK: error: unsupported: {{.*}}errors_unified_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: unified attention cannot compute fp32, which O is
  %y = cudnn.sdpa(%q, %k, %v) {scale = 0.125, implementation = "unified"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f16>) attributes {io_dtype = f16, intermediate_dtype = f32, convention = "frontend"} {
  // CHECK: error: unsupported: {{.*}}errors_unified_attention.mlir:[[# @LINE + 1]]: cudnn.sdpa: unified attention cannot compute fp32, which O is
  %o = cudnn.sdpa(%q, %q, %q) {scale = 0.125, implementation = "unified"} : !cudnn.tensor<*, *>
  %y = cudnn.pointwise(%o) {mode = "neg"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}
