// RUN: cudnn-opt %s --split-input-file -p compile | cudnn-opt --split-input-file | filecheck %s

// A mask over positions and the gate after the attention are bodies of one kernel, which packs the heads of a key.

// CHECK-LABEL: plan.program @gated(
// CHECK: plan.launch
// CHECK-NOT: plan.launch
// CHECK: kernel.attention
// CHECK-SAME: pack = 4
// CHECK-SAME: uneven = true
// CHECK: } mask(
// CHECK: arith.select
// CHECK: } epilogue(
// CHECK: arith.mulf
// CHECK: scalar.store
cudnn.graph @gated(%q: !cudnn.tensor<[2, 8, 1000, 64], bf16>, %k: !cudnn.tensor<[2, 2, 1000, 64], bf16>) {
  %key = cudnn.iota() {shape = [1, 1, 1, 1000], axis = 3} : !cudnn.tensor<*, *>
  %three = cudnn.constant() {value = 3, shape = [1, 1, 1, 1], dtype = i64} : !cudnn.tensor<*, *>
  %later = cudnn.pointwise(%key, %three) {mode = "ge"} : !cudnn.tensor<*, *>
  %o = cudnn.sdpa(%q, %k, %k, mask = %later) {scale = 0.125, right = 0} : !cudnn.tensor<*, *>
  %y = cudnn.pointwise(%o, %q) {mode = "mul"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// One query splits its keys among blocks, whose parts lie in the arena.

// CHECK-LABEL: plan.program @decode(
// CHECK: plan.temporary() {space = "arena"
// CHECK: kernel.attention
// CHECK-SAME: split_lanes
cudnn.graph @decode(%q: !cudnn.tensor<[1, 8, 1, 128], bf16>, %k: !cudnn.tensor<[1, 2, 4000, 128], bf16>) {
  %y = cudnn.sdpa(%q, %k, %k) {scale = 0.125} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}
