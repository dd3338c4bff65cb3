// RUN: cudnn-opt %s --split-input-file -p apply-defaults,infer-shapes,infer-layouts,partition,assign-layouts,add-alternatives,lower-dispatches,plan-memory | filecheck %s

// Values share the arena when their lives do not meet.

// CHECK-LABEL: @no_arena(
// CHECK-NOT: arena
// CHECK: [[OUT:%[0-9]+]] = plan.output()
// CHECK-NEXT: plan.launch @exp_{{.*}}(%{{[a-z0-9]+}}, [[OUT]])
// CHECK-NEXT: cudnn.return([[OUT]])
cudnn.graph @no_arena(%x: !cudnn.tensor<[8], f32>) {
  %y = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @reuse<
// CHECK-SAME: arena = 512*n
// CHECK: space = "arena", offset = 0}
// CHECK: space = "arena", offset = 256*n}
// CHECK: space = "arena", offset = 0}
// CHECK-NOT: plan.temporary
cudnn.graph @reuse<n>(%x: !cudnn.tensor<[n, 64], f32>) {
  %a = cudnn.aten(%x) {target = "aten.cumsum.default", arguments = "[[{\22value\22: 0}, 0], {}]"} : !cudnn.tensor<[n, 64], f32>
  %b = cudnn.aten(%a) {target = "aten.cumsum.default", arguments = "[[{\22value\22: 0}, 0], {}]"} : !cudnn.tensor<[n, 64], f32>
  %c = cudnn.aten(%b) {target = "aten.cumsum.default", arguments = "[[{\22value\22: 0}, 0], {}]"} : !cudnn.tensor<[n, 64], f32>
  %y = cudnn.aten(%c) {target = "aten.cumsum.default", arguments = "[[{\22value\22: 0}, 0], {}]"} : !cudnn.tensor<[n, 64], f32>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @live_value_keeps_its_place<
// CHECK-SAME: arena = 768*n
// CHECK: offset = 0}
// CHECK: offset = 256*n}
// CHECK: offset = 512*n}
cudnn.graph @live_value_keeps_its_place<n>(%x: !cudnn.tensor<[n, 64], f32>) {
  %a = cudnn.aten(%x) {target = "aten.cumsum.default", arguments = "[[{\22value\22: 0}, 0], {}]"} : !cudnn.tensor<[n, 64], f32>
  %b = cudnn.aten(%a) {target = "aten.cumsum.default", arguments = "[[{\22value\22: 0}, 0], {}]"} : !cudnn.tensor<[n, 64], f32>
  %c = cudnn.aten(%b) {target = "aten.cumsum.default", arguments = "[[{\22value\22: 0}, 0], {}]"} : !cudnn.tensor<[n, 64], f32>
  %y = cudnn.pointwise(%a, %c) {mode = "add"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @scatter_into_argument(
// CHECK-SAME: [[X:%[a-z0-9]+]]: !cudnn.tensor<[64], f32, strides [1]>
// CHECK-NEXT: plan.launch @scatter_{{.*}}, [[X]])
// CHECK-NEXT: cudnn.return()
cudnn.graph @scatter_into_argument(%x: !cudnn.tensor<[64], f32>, %u: !cudnn.tensor<[8], f32>, %i: !cudnn.tensor<[8], i64>) {
  %y = cudnn.scatter(%x, %u, %i) : !cudnn.tensor<*, *>
  cudnn.write(%x, %y)
  cudnn.return()
}

// -----

// CHECK-LABEL: @write_comes_after_reads(
// CHECK: plan.launch @exp_
// CHECK: plan.launch @copy_
cudnn.graph @write_comes_after_reads(%x: !cudnn.tensor<[8], f32>, %u: !cudnn.tensor<[8], f32>) {
  cudnn.write(%x, %u)
  %y = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @alias(
// CHECK-NEXT: plan.view({{.*}}) {offset = 4}
// CHECK-NEXT: cudnn.return
cudnn.graph @alias(%x: !cudnn.tensor<[8], f32>) {
  %y = cudnn.alias(%x) {offset = 4} : !cudnn.tensor<[4], f32, strides [1]>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @scratch(
// CHECK: plan.step()
// CHECK-NEXT: plan.alternative() body
// CHECK-NEXT: plan.launch @sdpa_
// CHECK: plan.alternative() {scratch =
// CHECK: plan.temporary() {space = "scratch"
builtin.module attributes {cudnn.target = "sm80"} {
  cudnn.graph @scratch(%q: !cudnn.tensor<[2, 4, 128, 64], f16>) {
    %y = cudnn.sdpa(%q, %q, %q) {scale = 0.125} : !cudnn.tensor<*, *>
    cudnn.return(%y)
  }
}
