// RUN: %exits 1 cudnn-opt %s --split-input-file -p apply-defaults,infer-shapes,keep-whole | filecheck %s

// Graphs that cuDNN cannot be offered as they stand, or that it would accept and get wrong.

// CHECK: error: unsupported: {{.*}}errors_keep_whole.mlir:{{.*}}cudnn has no form of cudnn.softmax
cudnn.graph @main(%x: !cudnn.tensor<[2, 4, 8], f32>) attributes {convention = "frontend"} {
  %y = cudnn.softmax(%x) {axes = [2]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK: error: unsupported: {{.*}}errors_keep_whole.mlir:{{.*}}cudnn has no expm1 in f32
cudnn.graph @main(%x: !cudnn.tensor<[2, 4, 8], f32>) attributes {convention = "frontend"} {
  %y = cudnn.pointwise(%x) {mode = "expm1"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK: error: unsupported: {{.*}}errors_keep_whole.mlir:{{.*}}cudnn saturates where the graph wraps
cudnn.graph @main(%x: !cudnn.tensor<[2, 4, 8], f32>) attributes {convention = "frontend"} {
  %y = cudnn.pointwise(%x) {mode = "cast"} : !cudnn.tensor<*, i8>
  cudnn.return(%y)
}

// -----

// CHECK: error: unsupported: {{.*}}errors_keep_whole.mlir:{{.*}}cudnn takes booleans in memory only as bits
cudnn.graph @main(%x: !cudnn.tensor<[2, 4, 8], f32>) attributes {convention = "frontend"} {
  %y = cudnn.pointwise(%x, %x) {mode = "lt"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK: error: unsupported: {{.*}}errors_keep_whole.mlir:{{.*}}cudnn takes ranks from 1 to 8, of f32
cudnn.graph @main(%x: !cudnn.tensor<[2, 4, 8], i16>) attributes {convention = "frontend"} {
  %y = cudnn.pointwise(%x) {mode = "neg"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK: error: unsupported: {{.*}}errors_keep_whole.mlir:{{.*}}cudnn takes a constant only as one f32 or i32
cudnn.graph @main(%x: !cudnn.tensor<[2, 4, 8], f32>) attributes {convention = "frontend"} {
  %c = cudnn.constant() {value = 1.0, shape = [2, 4, 8], dtype = f32} : !cudnn.tensor<*, *>
  %y = cudnn.pointwise(%x, %c) {mode = "add"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK: error: unsupported: {{.*}}errors_keep_whole.mlir:{{.*}}cudnn returns only what an operation computes
cudnn.graph @main(%x: !cudnn.tensor<[2, 4, 8], f32>) attributes {convention = "frontend"} {
  cudnn.return(%x)
}

// -----

// CHECK: error: unsupported: {{.*}}errors_keep_whole.mlir:{{.*}}and each value once
cudnn.graph @main(%x: !cudnn.tensor<[2, 4, 8], f32>) attributes {convention = "frontend"} {
  %y = cudnn.pointwise(%x) {mode = "neg"} : !cudnn.tensor<*, *>
  cudnn.return(%y, %y)
}

// -----

// CHECK: error: unsupported: {{.*}}errors_keep_whole.mlir:{{.*}}cudnn takes a graph that returns tensors, and writes no argument
cudnn.graph @main(%x: !cudnn.tensor<[2, 4, 8], f32>) attributes {convention = "frontend"} {
  %y = cudnn.pointwise(%x) {mode = "neg"} : !cudnn.tensor<*, *>
  cudnn.write(%x, %y)
  cudnn.return(%y)
}

// -----

// CHECK: error: unsupported: {{.*}}errors_keep_whole.mlir:{{.*}}cudnn attention takes bf16, f16 or 8-bit floats
cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f32>) attributes {convention = "frontend"} {
  %y = cudnn.sdpa(%q, %q, %q) {scale = 0.125, implementation = "auto"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK: error: unsupported: {{.*}}errors_keep_whole.mlir:{{.*}}cudnn gives NaN under a scale of 0 or below
cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f16>) attributes {convention = "frontend"} {
  %y = cudnn.sdpa(%q, %q, %q) {scale = -0.125} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK: error: unsupported: {{.*}}errors_keep_whole.mlir:{{.*}}cudnn needs q with a last stride of 1, and other strides in multiples of 16 bytes
cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f16, strides [4352, 1088, 68, 1]>) attributes {convention = "frontend"} {
  %y = cudnn.sdpa(%q, %q, %q) {scale = 0.125} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK: error: unsupported: {{.*}}errors_keep_whole.mlir:{{.*}}cudnn reads the statistics as packed
cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 16, 64], f16>, %stats: !cudnn.tensor<[2, 4, 16, 1], f32, strides [64, 1, 4, 1]>) attributes {convention = "frontend"} {
  %y, %dk, %dv = cudnn.sdpa_backward(%q, %q, %q, %q, %q, %stats) {scale = 0.125} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%y, %dk, %dv)
}

// -----

// CHECK: error: unsupported: {{.*}}errors_keep_whole.mlir:{{.*}}cudnn before 9.24, fuses a matmul wrongly on tensors with gaps
cudnn.graph @main(%a: !cudnn.tensor<[1, 16, 32], f16, strides [1024, 64, 1]>, %b: !cudnn.tensor<[1, 32, 8], f16>) attributes {convention = "frontend"} {
  %p = cudnn.matmul(%a, %b) : !cudnn.tensor<*, *>
  %y = cudnn.pointwise(%p) {mode = "relu"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK: error: unsupported: {{.*}}errors_keep_whole.mlir:{{.*}}cudnn in 9.19.0 on sm100, attention with one query is corrupt
builtin.module attributes {cudnn.target = "sm100"} {
  cudnn.graph @main(%q: !cudnn.tensor<[2, 4, 1, 64], f16>, %k: !cudnn.tensor<[2, 4, 16, 64], f16>) attributes {convention = "frontend"} {
    %y = cudnn.sdpa(%q, %k, %k) {scale = 0.125} : !cudnn.tensor<*, *>
    cudnn.return(%y)
  }
}
