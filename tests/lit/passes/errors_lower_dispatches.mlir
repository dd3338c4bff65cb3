// RUN: %exits 1 cudnn-opt %s --split-input-file -p lower-dispatches | filecheck %s

// A region must see its operands as they lie in memory.

cudnn.graph @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  // CHECK: error: invalid: {{.*}}errors_lower_dispatches.mlir:[[# @LINE + 1]]: dispatch.region: lower-dispatches needs each region's arguments laid out as the operands
  %y = dispatch.region(%x) {engine = "loop", label = "copy"} : !cudnn.tensor<[4], f32, strides [1]> body(%a: !cudnn.tensor<[4], f32>) {
    cudnn.return(%a)
  }
  %z = cudnn.output(%y) : !cudnn.tensor<[4], f32, strides [1]>
  cudnn.return(%z)
}
