// RUN: %exits 1 cudnn-opt %s --split-input-file -p plan-memory | filecheck %s

// Nothing would write this output.

cudnn.graph @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  // CHECK: error: invalid: {{.*}}errors_plan_memory.mlir:[[# @LINE + 1]]: cudnn.output: plan-memory needs a dispatch that writes this output; run assign-layouts first
  %y = cudnn.output(%x) : !cudnn.tensor<[4], f32, strides [1]>
  cudnn.return(%y)
}
