// RUN: %exits 1 cudnn-opt %s --split-input-file -p verify | filecheck %s

// An error names the written location, and a bad part does not stop the next.

// CHECK: error: invalid: model.py:12: cudnn.pointwise: exp computes
cudnn.graph @line(%x: !cudnn.tensor<[4], i32>) {
  %y = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<*, *> loc("model.py":12:4)
  cudnn.return(%y)
}

// -----

// CHECK-NEXT: error: invalid: exp_1: cudnn.pointwise: exp computes
cudnn.graph @node(%x: !cudnn.tensor<[4], i32>) {
  %y = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<*, *> loc("exp_1")
  cudnn.return(%y)
}

// -----

// CHECK-NEXT: error: invalid: model.py:12 (exp_1): cudnn.pointwise: exp computes
cudnn.graph @both(%x: !cudnn.tensor<[4], i32>) {
  %y = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<*, *> loc("exp_1"("model.py":12:4))
  cudnn.return(%y)
}

// -----

// CHECK: @unchanged(
// CHECK-NEXT: %y = cudnn.pointwise(%x) {mode = "neg"} : !cudnn.tensor<*, *>
cudnn.graph @unchanged(%x: !cudnn.tensor<[4], i32>) {
  %y = cudnn.pointwise(%x) {mode = "neg"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}
