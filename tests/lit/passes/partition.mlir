// RUN: cudnn-opt %s --split-input-file -p apply-defaults,infer-shapes,infer-layouts,partition | filecheck %s

// What runs together, on which engine, and why not on another.

// CHECK-LABEL: @chain(
// CHECK-NEXT: dispatch.region(%x) {engine = "loop", label = "exp_add"
// CHECK-NOT: dispatch.region
// CHECK: cudnn.output
cudnn.graph @chain(%x: !cudnn.tensor<[64], f32>) {
  %a = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<*, *>
  %y = cudnn.pointwise(%a, %x) {mode = "add"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @row_takes_both_sides(
// CHECK-NEXT: engine = "loop", label = "neg_softmax_sqrt"
// CHECK-NOT: dispatch.region
cudnn.graph @row_takes_both_sides(%x: !cudnn.tensor<[8, 64], f32>) {
  %a = cudnn.pointwise(%x) {mode = "neg"} : !cudnn.tensor<*, *>
  %b = cudnn.softmax(%a) {axes = [1]} : !cudnn.tensor<*, *>
  %y = cudnn.pointwise(%b) {mode = "sqrt"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @epilogue(
// CHECK-NEXT: engine = "gemm", label = "matmul_relu"
// CHECK-NOT: dispatch.region
cudnn.graph @epilogue(%x: !cudnn.tensor<[512, 512], bf16>) {
  %a = cudnn.matmul(%x, %x) : !cudnn.tensor<*, *>
  %y = cudnn.pointwise(%a) {mode = "relu"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @views_stay_outside(
// CHECK-NEXT: cudnn.permute(%x)
// CHECK-NEXT: engine = "gemm"
cudnn.graph @views_stay_outside(%x: !cudnn.tensor<[512, 512], bf16>) {
  %t = cudnn.permute(%x) {order = [1, 0]} : !cudnn.tensor<*, *>
  %y = cudnn.matmul(%x, %t) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// The sum reads both products, so it can join only the later one.
// CHECK-LABEL: @no_cycle(
// CHECK-NEXT: label = "matmul",
// CHECK: label = "matmul_add"
cudnn.graph @no_cycle(%x: !cudnn.tensor<[512, 512], bf16>) {
  %a = cudnn.matmul(%x, %x) : !cudnn.tensor<*, *>
  %b = cudnn.matmul(%a, %x) : !cudnn.tensor<*, *>
  %y = cudnn.pointwise(%a, %b) {mode = "add"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @true_f32(
// CHECK-NEXT: engine = "matmul"
// CHECK-SAME: gemm: takes bf16, f16, f8e4m3, f8e5m2, u8, not f32
// CHECK-SAME: cudnn: its f32 matmuls round to TF32
cudnn.graph @true_f32(%x: !cudnn.tensor<[64, 64], f32>) {
  %y = cudnn.matmul(%x, %x) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @no_family(
// CHECK-NEXT: engine = "cudnn"
// CHECK-SAME: gemm: needs a GPU of the family
builtin.module attributes {cudnn.target = "sm80"} {
  cudnn.graph @no_family(%x: !cudnn.tensor<[512, 512], bf16>) {
    %y = cudnn.matmul(%x, %x) : !cudnn.tensor<*, *>
    cudnn.return(%y)
  }
}

// -----

// CHECK-LABEL: @cudnn_fuses_what_it_knows(
// CHECK: engine = "cudnn", label = "conv_fprop_relu"
// CHECK: engine = "loop", label = "floor"
cudnn.graph @cudnn_fuses_what_it_knows(%x: !cudnn.tensor<[2, 8, 8, 8], f16, strides [512, 1, 64, 8]>, %w: !cudnn.tensor<[8, 8, 1, 1], f16>) {
  %a = cudnn.conv_fprop(%x, %w) {stride = [1, 1], dilation = [1, 1], pad_low = [0, 0], pad_high = [0, 0]} : !cudnn.tensor<*, *>
  %b = cudnn.pointwise(%a) {mode = "relu"} : !cudnn.tensor<*, *>
  %y = cudnn.pointwise(%b) {mode = "floor"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @aten_runs_alone(
// CHECK-NEXT: engine = "aten", label = "aten.cumsum.default", refusals = ["cudnnc: no rule"]
// CHECK: engine = "loop", label = "exp"
cudnn.graph @aten_runs_alone(%x: !cudnn.tensor<[8], f32>) {
  %a = cudnn.aten(%x) {target = "aten.cumsum.default", arguments = "[[{\22value\22: 0}, 0], {}]", reason = "no rule"} : !cudnn.tensor<[8], f32>
  %y = cudnn.pointwise(%a) {mode = "exp"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @scatter_is_in_place(
// CHECK-NEXT: dispatch.region(%x, {{.*}}in_place = true
cudnn.graph @scatter_is_in_place(%x: !cudnn.tensor<[64], f32>, %u: !cudnn.tensor<[8], f32>, %i: !cudnn.tensor<[8], i64>) {
  %y = cudnn.scatter(%x, %u, %i) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}
