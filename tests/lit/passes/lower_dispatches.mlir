// RUN: cudnn-opt %s --split-input-file -p apply-defaults,infer-shapes,infer-layouts,partition,assign-layouts,add-alternatives,lower-dispatches | filecheck %s

// Each dispatch becomes a call, and each distinct one a callee.

// CHECK-LABEL: @loop<
// CHECK-NEXT: dispatch.call @[[NAME:neg_[0-9a-f]+]](%x)
// CHECK: kernel.loop @[[NAME]]() {buffers = [f32, f32]
// CHECK: scalar.load
// CHECK: arith.negf
// CHECK: scalar.store
cudnn.graph @loop<n>(%x: !cudnn.tensor<[n], f32>) {
  %y = cudnn.pointwise(%x) {mode = "neg"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @sizes_do_not_split_kernels(
// CHECK: dispatch.call @[[NAME:neg_[0-9a-f]+]](
// CHECK: dispatch.call @[[NAME]](
// CHECK: kernel.loop
// CHECK-NOT: kernel.loop
cudnn.graph @sizes_do_not_split_kernels(%x: !cudnn.tensor<[4096], f32>, %w: !cudnn.tensor<[8192], f32>) {
  %a = cudnn.pointwise(%x) {mode = "neg"} : !cudnn.tensor<*, *>
  %b = cudnn.pointwise(%w) {mode = "neg"} : !cudnn.tensor<*, *>
  cudnn.return(%a, %b)
}

// -----

// CHECK-LABEL: @reduction(
// CHECK: kernel.loop
// CHECK: scalar.reduce{{.*}}combine = "maximumf"
cudnn.graph @reduction(%x: !cudnn.tensor<[8, 64], f32>) {
  %y = cudnn.reduce(%x) {axes = [1], mode = "max"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @indices_are_checked(
// CHECK: kernel.loop
// CHECK: scalar.check
cudnn.graph @indices_are_checked(%x: !cudnn.tensor<[64], f32>, %i: !cudnn.tensor<[8], i64>) {
  %y = cudnn.gather(%x, %i) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @atomic_sum(
// CHECK: dispatch.call @scatter{{.*}}in_place = true
// CHECK: combine = "atomic_add"
cudnn.graph @atomic_sum(%x: !cudnn.tensor<[64], f32>, %u: !cudnn.tensor<[8], f32>, %i: !cudnn.tensor<[8], i64>) {
  %y = cudnn.scatter(%x, %u, %i) {add = true} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @gemm(
// CHECK: kernel.gemm{{.*}}family = "sm90"
// CHECK: arith.truncf
cudnn.graph @gemm(%x: !cudnn.tensor<[512, 512], bf16>) {
  %y = cudnn.matmul(%x, %x) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @plain_matmul(
// CHECK: kernel.matmul{{.*}}dtype = f64
cudnn.graph @plain_matmul(%x: !cudnn.tensor<[8, 8], f64>) {
  %y = cudnn.matmul(%x, %x) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @backend(
// CHECK: dispatch.choice
// CHECK-NEXT: dispatch.call @[[NAME:conv_fprop_[0-9a-f]+]](
// CHECK: backend.graph @[[NAME]]()
// CHECK: backend.operation_convolution_forward
// CHECK: kernel.matmul
cudnn.graph @backend(%x: !cudnn.tensor<[2, 8, 8, 8], f16, strides [512, 1, 64, 8]>, %w: !cudnn.tensor<[8, 8, 1, 1], f16>) {
  %y = cudnn.conv_fprop(%x, %w) {stride = [1, 1], dilation = [1, 1], pad_low = [0, 0], pad_high = [0, 0]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @aten(
// CHECK: plan.aten @aten_cumsum_default_{{.*}}buffers = 2
cudnn.graph @aten(%x: !cudnn.tensor<[8], f32>) {
  %y = cudnn.aten(%x) {target = "aten.cumsum.default", arguments = "[[{\22value\22: 0}, 0], {}]"} : !cudnn.tensor<[8], f32>
  cudnn.return(%y)
}
