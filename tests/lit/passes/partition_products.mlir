// RUN: cudnn-opt %s --split-input-file -p 'apply-defaults,infer-shapes,infer-layouts,simplify,gate,partition' | filecheck %s

// Halves of packed weights become two products of one dispatch.
// CHECK-LABEL: @packed
// CHECK: cudnn.slice(%{{.*}}) {start = [0, 0], shape = [512, 1024]
// CHECK: cudnn.slice(%{{.*}}) {start = [0, 1024], shape = [512, 1024]
// CHECK-NEXT: dispatch.region({{.*}}label = "matmul_silu_mul"
// CHECK-COUNT-2: cudnn.matmul
// CHECK-NOT: dispatch.region
// CHECK: cudnn.output
cudnn.graph @packed(%x: !cudnn.tensor<[4096, 512], bf16>, %w: !cudnn.tensor<[512, 2048], bf16>) {
  %y = cudnn.matmul(%x, %w) : !cudnn.tensor<*, *>
  %gate = cudnn.slice(%y) {start = [0, 0], shape = [4096, 1024], step = [1, 1]} : !cudnn.tensor<*, *>
  %up = cudnn.slice(%y) {start = [0, 1024], shape = [4096, 1024], step = [1, 1]} : !cudnn.tensor<*, *>
  %s = cudnn.pointwise(%gate) {mode = "silu"} : !cudnn.tensor<*, *>
  %h = cudnn.pointwise(%s, %up) {mode = "mul"} : !cudnn.tensor<*, *>
  cudnn.return(%h)
}

// -----

// A reduction down the columns runs along the rows of the transpose.
// CHECK-LABEL: @columns
// CHECK: dispatch.region({{.*}}label = "matmul_argmax"
// CHECK: cudnn.matmul({{.*}}[65536, 1024]
// CHECK: cudnn.reduce_parts(%{{.*}}) {axis = 0, mode = "argmax"}
// CHECK-NOT: dispatch.region
// CHECK: cudnn.output
cudnn.graph @columns(%x: !cudnn.tensor<[1024, 128], bf16>, %w: !cudnn.tensor<[128, 65536], bf16>) {
  %y = cudnn.matmul(%x, %w) : !cudnn.tensor<*, *>
  %i = cudnn.reduce(%y) {axes = [0], mode = "argmax"} : !cudnn.tensor<*, *>
  cudnn.return(%i)
}

// -----

// Few long rows are reduced in parts, which a second kernel joins.
// CHECK-LABEL: @parts
// CHECK: cudnn.reduce_parts(%{{.*}}) {axis = 1, mode = "logsumexp", length = {{[0-9]+}}}
// CHECK: engine = "loop"
// CHECK: cudnn.reduce(%{{.*}}) {axes = [1], mode = "logsumexp"}
cudnn.graph @parts(%x: !cudnn.tensor<[512, 128], bf16>, %w: !cudnn.tensor<[128, 65536], bf16>) {
  %y = cudnn.matmul(%x, %w) : !cudnn.tensor<*, f32>
  %l = cudnn.reduce(%y) {axes = [1], mode = "logsumexp"} : !cudnn.tensor<*, *>
  cudnn.return(%l)
}

// -----

// Without a GEMM to take them, the epilogue's forms are ordinary ops.
// CHECK-LABEL: @alone
// CHECK: engine = "loop"
// CHECK: cudnn.exchange
// CHECK: cudnn.reduce(%{{.*}}) {axes = [2], mode = "max"}
cudnn.graph @alone(%x: !cudnn.tensor<[8, 600], f32>) {
  %e = cudnn.exchange(%x) {distance = 4} : !cudnn.tensor<*, *>
  %m = cudnn.reduce_parts(%e) {axis = 1, mode = "max", length = 256} : !cudnn.tensor<*, *>
  cudnn.return(%m)
}
