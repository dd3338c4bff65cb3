// RUN: %exits 1 cudnn-opt %s --split-input-file -p compile | filecheck %s

// What only a pass can find.

// CHECK: error: invalid: {{.*}}errors_compile.mlir:[[# @LINE + 1]]: cudnn.graph: argument 0 needs a dtype, or the graph an io_dtype
cudnn.graph @main(%x: !cudnn.tensor<[4], *>) {
  cudnn.return()
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  %a = cudnn.reshape(%x) {shape = [2, 2]} : !cudnn.tensor<*, *>
  // CHECK: error: invalid: {{.*}}errors_compile.mlir:[[# @LINE + 1]]: cudnn.pointwise: operands must have one rank
  %y = cudnn.pointwise(%a, %x) {mode = "add"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  %a = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<*, *>
  // CHECK: error: invalid: {{.*}}errors_compile.mlir:[[# @LINE + 1]]: cudnn.output: copies f32[4] as f32[5]
  %y = cudnn.output(%a) : !cudnn.tensor<[5], f32>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  %a = cudnn.pointwise(%x) {mode = "cast"} : !cudnn.tensor<*, f16>
  // CHECK: error: invalid: {{.*}}errors_compile.mlir:[[# @LINE + 1]]: cudnn.write: cannot write f16[4] to f32[4]
  cudnn.write(%x, %a)
  cudnn.return()
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_compile.mlir:[[# @LINE + 1]]: cudnn.output: strides [0] make f32[4] overlap
  %y = cudnn.output(%x) : !cudnn.tensor<[4], f32, strides [0]>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[0], f32>, %i: !cudnn.tensor<[4], i64>) {
  // CHECK: error: invalid: {{.*}}errors_compile.mlir:[[# @LINE + 1]]: cudnn.gather: gathers from an empty tensor
  %y = cudnn.gather(%x, %i) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}
