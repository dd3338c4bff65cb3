// RUN: cudnn-opt %s --split-input-file -p infer-shapes | filecheck %s

// The inference rule of every graph op.

// CHECK-LABEL: @reshape<
// CHECK-NEXT: %y = {{.*}}: !cudnn.tensor<[2*n, 3], f32>
cudnn.graph @reshape<n>(%x: !cudnn.tensor<[n, 6], f32>) {
  %y = cudnn.reshape(%x) {shape = [2*n, 3]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @permute<
// CHECK-NEXT: %y = {{.*}}: !cudnn.tensor<[3, n, 2], c64>
cudnn.graph @permute<n>(%x: !cudnn.tensor<[n, 2, 3], c64>) {
  %y = cudnn.permute(%x) {order = [2, 0, 1]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @broadcast<
// CHECK-NEXT: %y = {{.*}}: !cudnn.tensor<[n, n], i8>
cudnn.graph @broadcast<n>(%x: !cudnn.tensor<[n, 1], i8>) {
  %y = cudnn.broadcast(%x) {shape = [n, n]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @slice<
// CHECK-NEXT: %y = {{.*}}: !cudnn.tensor<[n], f32>
cudnn.graph @slice<n>(%x: !cudnn.tensor<[2*n], f32>) {
  %y = cudnn.slice(%x) {start = [1], shape = [n], step = [2]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @pointwise_broadcasts<
// CHECK-NEXT: %y = {{.*}}: !cudnn.tensor<[n, 4], f16>
cudnn.graph @pointwise_broadcasts<n>(%a: !cudnn.tensor<[n, 1], f16>, %b: !cudnn.tensor<[1, 4], f16>) {
  %y = cudnn.pointwise(%a, %b) {mode = "add"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @promotion(
// CHECK-NEXT: %p = {{.*}}: !cudnn.tensor<[4], f32>
// CHECK-NEXT: %q = {{.*}}: !cudnn.tensor<[4], i16>
// CHECK-NEXT: %r = {{.*}}: !cudnn.tensor<[4], f16>
cudnn.graph @promotion(%h: !cudnn.tensor<[4], f16>, %b: !cudnn.tensor<[4], bf16>, %u: !cudnn.tensor<[4], u8>, %i: !cudnn.tensor<[4], i8>) {
  %p = cudnn.pointwise(%h, %b) {mode = "add"} : !cudnn.tensor<*, *>
  %q = cudnn.pointwise(%u, %i) {mode = "add"} : !cudnn.tensor<*, *>
  %r = cudnn.pointwise(%i, %h) {mode = "add"} : !cudnn.tensor<*, *>
  cudnn.return(%r)
}

// -----

// CHECK-LABEL: @compare_and_select(
// CHECK-NEXT: %c = {{.*}}: !cudnn.tensor<[4], bool>
// CHECK-NEXT: %y = {{.*}}: !cudnn.tensor<[4], f16>
cudnn.graph @compare_and_select(%x: !cudnn.tensor<[4], f16>) {
  %c = cudnn.pointwise(%x, %x) {mode = "lt"} : !cudnn.tensor<*, *>
  %y = cudnn.pointwise(%c, %x, %x) {mode = "where"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @compute_dtype(
// CHECK-NEXT: %y = {{.*}}: !cudnn.tensor<[4], f64>
cudnn.graph @compute_dtype(%x: !cudnn.tensor<[4], i32>) {
  %y = cudnn.pointwise(%x) {mode = "exp", compute = f64} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @declared_survives(
// CHECK-NEXT: %y = {{.*}}: !cudnn.tensor<[4], f16>
// CHECK-NEXT: %z = {{.*}}: !cudnn.tensor<[4], f16, strides [2], align 4>
cudnn.graph @declared_survives(%x: !cudnn.tensor<[4], f32>) {
  %y = cudnn.pointwise(%x) {mode = "cast"} : !cudnn.tensor<*, f16>
  %z = cudnn.pointwise(%y) {mode = "neg"} : !cudnn.tensor<[4], *, strides [2], align 4>
  cudnn.return(%z)
}

// -----

// CHECK-LABEL: @constant_and_iota<
// CHECK-NEXT: %c = {{.*}}: !cudnn.tensor<[1, n], i32>
// CHECK-NEXT: %i = {{.*}}: !cudnn.tensor<[n, 2], i64>
cudnn.graph @constant_and_iota<n>(%x: !cudnn.tensor<[n], f32>) {
  %c = cudnn.constant() {value = n, shape = [1, n], dtype = i32} : !cudnn.tensor<*, *>
  %i = cudnn.iota() {shape = [n, 2], axis = 0} : !cudnn.tensor<*, *>
  cudnn.return(%i)
}

// -----

// CHECK-LABEL: @concatenate<
// CHECK-NEXT: %y = {{.*}}: !cudnn.tensor<[2, 2*m + n], f32>
cudnn.graph @concatenate<m, n>(%a: !cudnn.tensor<[2, m], f32>, %b: !cudnn.tensor<[2, n], f32>) {
  %y = cudnn.concatenate(%a, %b, %a) {axis = 1} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @pad<
// CHECK-NEXT: %y = {{.*}}: !cudnn.tensor<[n + 3, n + 4], f32>
cudnn.graph @pad<n>(%x: !cudnn.tensor<[n, 4], f32>) {
  %y = cudnn.pad(%x) {low = [1, 0], high = [2, n]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @gather<
// CHECK-NEXT: %y = {{.*}}: !cudnn.tensor<[n, 8], f16>
cudnn.graph @gather<n>(%x: !cudnn.tensor<[100, 8], f16>, %i: !cudnn.tensor<[n, 1], i64>, %j: !cudnn.tensor<[1, 8], i32>) {
  %y = cudnn.gather(%x, %i, %j) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @scatter<
// CHECK-NEXT: %y = {{.*}}: !cudnn.tensor<[100], f32>
cudnn.graph @scatter<n>(%x: !cudnn.tensor<[100], f32>, %u: !cudnn.tensor<[n], f32>, %i: !cudnn.tensor<[n], i64>) {
  %y = cudnn.scatter(%x, %u, %i) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @reduce<
// CHECK-NEXT: %y = {{.*}}: !cudnn.tensor<[n, 1, 1], i32>
cudnn.graph @reduce<n>(%x: !cudnn.tensor<[n, 3, n], i32>) {
  %y = cudnn.reduce(%x) {axes = [1, 2], mode = "sum"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @softmax<
// CHECK-NEXT: %y = {{.*}}: !cudnn.tensor<[n, 8], f16>
cudnn.graph @softmax<n>(%x: !cudnn.tensor<[n, 8], f16>) {
  %y = cudnn.softmax(%x) {axes = [1]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @norms<
// CHECK-NEXT: %y = {{.*}}: !cudnn.tensor<[n, 8], f16>
// CHECK-NEXT: %z = {{.*}}: !cudnn.tensor<[n, 8], f16>
cudnn.graph @norms<n>(%x: !cudnn.tensor<[n, 8], f16>, %g: !cudnn.tensor<[1, 8], f32>) {
  %y = cudnn.layer_norm(%x, scale = %g) {axes = [1], epsilon = 0.1} : !cudnn.tensor<*, *>
  %z = cudnn.rms_norm(%x, scale = %g) {axes = [1], epsilon = 0.1} : !cudnn.tensor<*, *>
  cudnn.return(%z)
}

// -----

// CHECK-LABEL: @matmul<
// CHECK-NEXT: %y = {{.*}}: !cudnn.tensor<[2, 3, n, 5], f16>
cudnn.graph @matmul<n>(%a: !cudnn.tensor<[2, 1, n, 8], f16>, %b: !cudnn.tensor<[1, 3, 8, 5], f16>) {
  %y = cudnn.matmul(%a, %b) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @convolution<
// CHECK-NEXT: %y = {{.*}}: !cudnn.tensor<[n, 6, 5, n], f16>
cudnn.graph @convolution<n>(%x: !cudnn.tensor<[n, 4, 9, 2*n], f16>, %w: !cudnn.tensor<[6, 2, 3, 3], f16>) {
  %y = cudnn.conv_fprop(%x, %w) {stride = [2, 2], dilation = [1, 1], pad_low = [1, 1], pad_high = [1, 1], groups = 2} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @dilated_convolution(
// CHECK-NEXT: %y = {{.*}}: !cudnn.tensor<[1, 1, 5], f32>
cudnn.graph @dilated_convolution(%x: !cudnn.tensor<[1, 1, 10], f32>, %w: !cudnn.tensor<[1, 1, 3], f32>) {
  %y = cudnn.conv_fprop(%x, %w) {stride = [1], dilation = [3], pad_low = [0], pad_high = [1]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @pool<
// CHECK-NEXT: %y = {{.*}}: !cudnn.tensor<[1, 3, floordiv(n, 2)], f32>
cudnn.graph @pool<n {lower = 2}>(%x: !cudnn.tensor<[1, 3, n], f32>) {
  %y = cudnn.pool(%x) {stride = [2], dilation = [1], pad_low = [0], pad_high = [0], mode = "max", window = [2]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @attention<
// CHECK-NEXT: %y = {{.*}}: !cudnn.tensor<[2, 8, m, 32], f16>
cudnn.graph @attention<m, n>(%q: !cudnn.tensor<[2, 8, m, 64], f16>, %k: !cudnn.tensor<[2, 2, n, 64], f16>, %v: !cudnn.tensor<[2, 2, n, 32], f16>) {
  %y = cudnn.sdpa(%q, %k, %v) {scale = 1.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @output<
// CHECK: %y = {{.*}}: !cudnn.tensor<[n], f64>
cudnn.graph @output<n>(%x: !cudnn.tensor<[n], f32>) {
  %a = cudnn.aten(%x) {target = "aten.cumsum.default", arguments = "[[{\22value\22: 0}, 0], {}]"} : !cudnn.tensor<[n], f64>
  %y = cudnn.output(%a) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}
