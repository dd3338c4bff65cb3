// RUN: cudnn-opt %s --split-input-file -p infer-shapes,simplify | filecheck %s

// Each rewrite, and beside it what must stay.

// CHECK-LABEL: @unused(
// CHECK-NEXT: cudnn.return(%x)
cudnn.graph @unused(%x: !cudnn.tensor<[4], f32>) {
  %a = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<*, *>
  %b = cudnn.aten(%x) {target = "aten.cumsum.default", arguments = "[[{\22value\22: 0}, 0], {}]"} : !cudnn.tensor<[4], f32>
  cudnn.return(%x)
}

// -----

// CHECK-LABEL: @effects_stay(
// CHECK-NEXT: %a = cudnn.aten
// CHECK-NEXT: %b = cudnn.aten
cudnn.graph @effects_stay(%x: !cudnn.tensor<[4], f32>) {
  %a = cudnn.aten(%x) {target = "aten.cumsum.default", arguments = "[[{\22value\22: 0}, 0], {}]", effects = true} : !cudnn.tensor<[4], f32>
  %b = cudnn.aten(%x) {target = "aten.cumsum.default", arguments = "[[{\22value\22: 0}, 0], {}]", effects = true} : !cudnn.tensor<[4], f32>
  cudnn.return()
}

// -----

// CHECK-LABEL: @repeated(
// CHECK-NEXT: %a =
// CHECK-NEXT: cudnn.return(%a, %a)
cudnn.graph @repeated(%x: !cudnn.tensor<[4], f32>) {
  %a = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<*, *>
  %b = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<*, *>
  cudnn.return(%a, %b)
}

// -----

// CHECK-LABEL: @other_dtype_stays(
// CHECK: cudnn.return(%a, %b)
cudnn.graph @other_dtype_stays(%x: !cudnn.tensor<[4], f32>) {
  %a = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<*, *>
  %b = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<*, f16>
  cudnn.return(%a, %b)
}

// -----

// CHECK-LABEL: @signed_zeros_stay(
// CHECK: cudnn.return(%a, %b)
cudnn.graph @signed_zeros_stay() {
  %a = cudnn.constant() {value = 0.0, shape = [1], dtype = f32} : !cudnn.tensor<[1], f32>
  %b = cudnn.constant() {value = -0.0, shape = [1], dtype = f32} : !cudnn.tensor<[1], f32>
  cudnn.return(%a, %b)
}

// -----

// CHECK-LABEL: @outputs_stay(
// CHECK: cudnn.return(%a, %b)
cudnn.graph @outputs_stay(%x: !cudnn.tensor<[4], f32>) {
  %a = cudnn.output(%x) : !cudnn.tensor<*, *>
  %b = cudnn.output(%x) : !cudnn.tensor<*, *>
  cudnn.return(%a, %b)
}

// -----

// CHECK-LABEL: @empty_result(
// CHECK-NEXT: cudnn.constant() {{.*}}: !cudnn.tensor<[0, 4], f32>
// CHECK-NEXT: cudnn.return
cudnn.graph @empty_result(%x: !cudnn.tensor<[0, 4], f32>) {
  %y = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @empty_rows(
// CHECK-NEXT: value = 0.0,
// CHECK-NEXT: value = 1.0,
// CHECK-NEXT: value = nan,
cudnn.graph @empty_rows(%x: !cudnn.tensor<[0], f32>) {
  %a = cudnn.reduce(%x) {axes = [0], mode = "sum"} : !cudnn.tensor<*, *>
  %b = cudnn.reduce(%x) {axes = [0], mode = "prod"} : !cudnn.tensor<*, *>
  %c = cudnn.reduce(%x) {axes = [0], mode = "mean"} : !cudnn.tensor<*, *>
  cudnn.return(%a, %b, %c)
}

// -----

// CHECK-LABEL: @empty_part(
// CHECK-NEXT: cudnn.return(%x)
cudnn.graph @empty_part(%x: !cudnn.tensor<[4], f32>, %e: !cudnn.tensor<[0], f32>) {
  %y = cudnn.concatenate(%e, %x) {axis = 0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @empty_updates(
// CHECK-NEXT: cudnn.return(%x)
cudnn.graph @empty_updates(%x: !cudnn.tensor<[4], f32>, %u: !cudnn.tensor<[0], f32>, %i: !cudnn.tensor<[0], i64>) {
  %y = cudnn.scatter(%x, %u, %i) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @empty_padded(
// CHECK-NEXT: cudnn.constant() {value = 7.0, shape = [3]
cudnn.graph @empty_padded(%x: !cudnn.tensor<[0], f32>) {
  %y = cudnn.pad(%x) {low = [1], high = [2], value = 7.0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @empty_depth(
// CHECK-NEXT: cudnn.broadcast(%c) {shape = [4, 8]}
// CHECK-NEXT: cudnn.return
cudnn.graph @empty_depth(%a: !cudnn.tensor<[4, 0], f32>, %b: !cudnn.tensor<[0, 8], f32>, %c: !cudnn.tensor<[1, 8], f32>) {
  %y = cudnn.matmul(%a, %b, bias = %c) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @same_shape(
// CHECK-NEXT: cudnn.return(%x)
cudnn.graph @same_shape(%x: !cudnn.tensor<[4], f32>) {
  %a = cudnn.reshape(%x) {shape = [4]} : !cudnn.tensor<*, *>
  %b = cudnn.broadcast(%a) {shape = [4]} : !cudnn.tensor<*, *>
  %c = cudnn.slice(%b) {start = [0], shape = [4], step = [1]} : !cudnn.tensor<*, *>
  cudnn.return(%c)
}

// -----

// CHECK-LABEL: @declared_layout_stays(
// CHECK-NEXT: %y = cudnn.reshape(%x)
cudnn.graph @declared_layout_stays(%x: !cudnn.tensor<[4], f32>) {
  %y = cudnn.reshape(%x) {shape = [4]} : !cudnn.tensor<[4], f32, strides [2]>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @square_transpose_stays(
// CHECK-NEXT: %y = cudnn.permute(%x)
cudnn.graph @square_transpose_stays(%x: !cudnn.tensor<[4, 4], f32>) {
  %y = cudnn.permute(%x) {order = [1, 0]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @unit_axis_moves(
// CHECK-NEXT: cudnn.reshape(%x) {shape = [4, 1]}
cudnn.graph @unit_axis_moves(%x: !cudnn.tensor<[1, 4], f32>) {
  %y = cudnn.permute(%x) {order = [1, 0]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @two_permutes(
// CHECK-NEXT: cudnn.permute(%x) {order = [1, 2, 0]}
// CHECK-NEXT: cudnn.return
cudnn.graph @two_permutes(%x: !cudnn.tensor<[2, 3, 4], f32>) {
  %a = cudnn.permute(%x) {order = [1, 0, 2]} : !cudnn.tensor<*, *>
  %b = cudnn.permute(%a) {order = [0, 2, 1]} : !cudnn.tensor<*, *>
  cudnn.return(%b)
}

// -----

// CHECK-LABEL: @two_reshapes(
// CHECK-NEXT: cudnn.reshape(%x) {shape = [2, 6]}
// CHECK-NEXT: cudnn.return
cudnn.graph @two_reshapes(%x: !cudnn.tensor<[12], f32>) {
  %a = cudnn.reshape(%x) {shape = [3, 4]} : !cudnn.tensor<*, *>
  %b = cudnn.reshape(%a) {shape = [2, 6]} : !cudnn.tensor<*, *>
  cudnn.return(%b)
}

// -----

// CHECK-LABEL: @two_broadcasts(
// CHECK-NEXT: cudnn.broadcast(%x) {shape = [3, 4]}
// CHECK-NEXT: cudnn.return
cudnn.graph @two_broadcasts(%x: !cudnn.tensor<[1, 1], f32>) {
  %a = cudnn.broadcast(%x) {shape = [3, 1]} : !cudnn.tensor<*, *>
  %b = cudnn.broadcast(%a) {shape = [3, 4]} : !cudnn.tensor<*, *>
  cudnn.return(%b)
}

// -----

// CHECK-LABEL: @view_of_constant(
// CHECK-NEXT: cudnn.constant() {value = 2.0, shape = [2, 3]
// CHECK-NEXT: cudnn.return
cudnn.graph @view_of_constant() {
  %c = cudnn.constant() {value = 2.0, shape = [6], dtype = f32} : !cudnn.tensor<[6], f32>
  %y = cudnn.reshape(%c) {shape = [2, 3]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @broadcast_last(
// CHECK-NEXT: cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<[1, 4], f32>
// CHECK-NEXT: cudnn.broadcast
cudnn.graph @broadcast_last(%x: !cudnn.tensor<[1, 4], f32>) {
  %a = cudnn.broadcast(%x) {shape = [8, 4]} : !cudnn.tensor<*, *>
  %y = cudnn.pointwise(%a) {mode = "exp"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @constant_shrinks(
// CHECK-NEXT: cudnn.constant() {value = 2.0, shape = [1], dtype = f32} : !cudnn.tensor<[1], f32>
// CHECK-NEXT: mode = "mul"
cudnn.graph @constant_shrinks(%x: !cudnn.tensor<[4], f32>) {
  %c = cudnn.constant() {value = 2.0, shape = [4], dtype = f32} : !cudnn.tensor<[4], f32>
  %y = cudnn.pointwise(%x, %c) {mode = "mul"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @identities(
// CHECK-NEXT: cudnn.return(%x)
cudnn.graph @identities(%x: !cudnn.tensor<[4], f32>) {
  %c = cudnn.constant() {value = 1.0, shape = [1], dtype = f32} : !cudnn.tensor<[1], f32>
  %a = cudnn.pointwise(%x, %c) {mode = "mul"} : !cudnn.tensor<*, *>
  %b = cudnn.pointwise(%a, %c) {mode = "div"} : !cudnn.tensor<*, *>
  %y = cudnn.pointwise(%b) {mode = "cast"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @reciprocal_stays(
// CHECK: %y = cudnn.pointwise(%c, %x)
cudnn.graph @reciprocal_stays(%x: !cudnn.tensor<[1], f32>) {
  %c = cudnn.constant() {value = 1.0, shape = [1], dtype = f32} : !cudnn.tensor<[1], f32>
  %y = cudnn.pointwise(%c, %x) {mode = "div"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// It turns -0.0 into 0.0.
// CHECK-LABEL: @adding_zero_stays(
// CHECK: %y = cudnn.pointwise(%x, %c)
cudnn.graph @adding_zero_stays(%x: !cudnn.tensor<[4], f32>) {
  %c = cudnn.constant() {value = 0.0, shape = [1], dtype = f32} : !cudnn.tensor<[1], f32>
  %y = cudnn.pointwise(%x, %c) {mode = "add"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @rounding_stays(
// CHECK-NEXT: %a =
// CHECK-NEXT: %b =
// CHECK-NEXT: %y =
cudnn.graph @rounding_stays(%x: !cudnn.tensor<[4], f32>) {
  %a = cudnn.pointwise(%x) {mode = "cast"} : !cudnn.tensor<*, f16>
  %b = cudnn.pointwise(%a) {mode = "cast"} : !cudnn.tensor<*, f32>
  %y = cudnn.pointwise(%b) {mode = "cast", compute = bf16} : !cudnn.tensor<*, f32>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @stretched_bias(
// CHECK-NEXT: cudnn.matmul(%x, %x, bias = %b)
cudnn.graph @stretched_bias(%x: !cudnn.tensor<[4, 4], f32>, %b: !cudnn.tensor<[1, 4], f32>) {
  %c = cudnn.broadcast(%b) {shape = [4, 4]} : !cudnn.tensor<*, *>
  %y = cudnn.matmul(%x, %x, bias = %c) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @stretched_mask(
// CHECK-NEXT: cudnn.sdpa(%x, %x, %x, mask = %m) {scale = 0.5}
cudnn.graph @stretched_mask(%x: !cudnn.tensor<[2, 2, 4, 4], f32>, %m: !cudnn.tensor<[1, 1, 4, 4], bool>) {
  %c = cudnn.broadcast(%m) {shape = [2, 2, 4, 4]} : !cudnn.tensor<*, *>
  %y = cudnn.sdpa(%x, %x, %x, mask = %c) {scale = 0.5} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @stretched_factor_stays(
// CHECK: %y = cudnn.matmul(%x, %c)
cudnn.graph @stretched_factor_stays(%x: !cudnn.tensor<[4, 4], f32>, %b: !cudnn.tensor<[1, 4], f32>) {
  %c = cudnn.broadcast(%b) {shape = [4, 4]} : !cudnn.tensor<*, *>
  %y = cudnn.matmul(%x, %c) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// The bias is added before rounding.
// CHECK-LABEL: @outer_product(
// CHECK-NEXT: mode = "mul"{{.*}}: !cudnn.tensor<[4, 8], f32>
// CHECK-NEXT: mode = "add"{{.*}}: !cudnn.tensor<[4, 8], f16>
cudnn.graph @outer_product(%a: !cudnn.tensor<[4, 1], f16>, %b: !cudnn.tensor<[1, 8], f16>) {
  %y = cudnn.matmul(%a, %b, bias = %b) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @one_batch_axis(
// CHECK-NEXT: cudnn.reshape(%a) {shape = [6, 4, 5]}
// CHECK-NEXT: cudnn.reshape(%b) {shape = [1, 5, 6]}
// CHECK-NEXT: cudnn.matmul
// CHECK-NEXT: shape = [2, 3, 4, 6]
cudnn.graph @one_batch_axis(%a: !cudnn.tensor<[2, 3, 4, 5], f32>, %b: !cudnn.tensor<[1, 1, 5, 6], f32>) {
  %y = cudnn.matmul(%a, %b) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

// CHECK-LABEL: @one_spatial_axis(
// CHECK: cudnn.conv_fprop{{.*}}stride = [1, 2], dilation = [1, 1], pad_low = [0, 1], pad_high = [0, 1]{{.*}}: !cudnn.tensor<[2, 4, 1, 4], f32>
// CHECK-NEXT: shape = [2, 4, 4]
cudnn.graph @one_spatial_axis(%x: !cudnn.tensor<[2, 3, 8], f32>, %w: !cudnn.tensor<[4, 3, 3], f32>) {
  %y = cudnn.conv_fprop(%x, %w) {stride = [2], dilation = [1], pad_low = [1], pad_high = [1]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}
