// RUN: %exits 1 cudnn-opt %s --split-input-file -p assign-layouts | filecheck %s

// A graph with no dispatch in it passes for any level, but must be ready for that level.

// CHECK: error: invalid: {{.*}}errors_boundary.mlir:[[# @LINE + 1]]: cudnn.graph: assign-layouts needs the strides of arguments and outputs; run apply-defaults and infer-layouts first
cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  %y = cudnn.output(%x) : !cudnn.tensor<[4], f32, strides [1]>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  // CHECK: error: invalid: {{.*}}errors_boundary.mlir:[[# @LINE + 1]]: cudnn.output: assign-layouts needs the strides of arguments and outputs
  %y = cudnn.output(%x) : !cudnn.tensor<[4], f32>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  // CHECK: error: invalid: {{.*}}errors_boundary.mlir:[[# @LINE + 1]]: cudnn.return: assign-layouts needs the outputs marked; run infer-layouts first
  cudnn.return(%x)
}
