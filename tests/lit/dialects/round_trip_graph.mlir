// RUN: cudnn-opt %s --split-input-file -o %t
// RUN: filecheck %s --input-file %t
// RUN: cudnn-opt %t --split-input-file | diff %t -

// Every op and type of the graph level prints as it was written, and parses again.

// CHECK: cudnn.graph @boundary<n {divisor = 8, lower = 8, upper = 4096, hint = 64}, m>(%x: !cudnn.tensor<[n, 4], f32, strides [4, 1], align 4>, %s: !cudnn.size<2*m + 1>, %w: !cudnn.tensor<[n, 4], *>) attributes {io_dtype = bf16, intermediate_dtype = f32} {
cudnn.graph @boundary<n {divisor = 8, lower = 8, upper = 4096, hint = 64}, m>(%x: !cudnn.tensor<[n, 4], f32, strides [4, 1], align 4>, %s: !cudnn.size<2*m + 1>, %w: !cudnn.tensor<[n, 4], *>) attributes {io_dtype = bf16, intermediate_dtype = f32} {
  // CHECK-NEXT: %size = cudnn.size() : !cudnn.size<m*n + floordiv(m, 3) + max(m, n) - 2>
  %size = cudnn.size() : !cudnn.size<m*n + floordiv(m, 3) + max(m, n) - 2>
  // CHECK-NEXT: %sum = cudnn.aten(%x) {target = "aten.cumsum.default", arguments = "{{\[\[}}{\22value\22: 0}, {\22size\22: 0}], {}]", sizes = [m], layouts = {{\[\[}}4, 1]], effects = true, reason = "no rule"} : !cudnn.tensor<[n, 4], f32>
  %sum = cudnn.aten(%x) {target = "aten.cumsum.default", arguments = "[[{\22value\22: 0}, {\22size\22: 0}], {}]", sizes = [m], layouts = [[4, 1]], effects = true, reason = "no rule"} : !cudnn.tensor<[n, 4], f32>
  // CHECK-NEXT: %out = cudnn.output(%sum) : !cudnn.tensor<[n, 4], f32, strides [1, n]>
  %out = cudnn.output(%sum) : !cudnn.tensor<[n, 4], f32, strides [1, n]>
  // CHECK-NEXT: %part = cudnn.alias(%out) {offset = 4} : !cudnn.tensor<[2], f32, strides [1]>
  %part = cudnn.alias(%out) {offset = 4} : !cudnn.tensor<[2], f32, strides [1]>
  // CHECK-NEXT: cudnn.write(%x, %sum)
  cudnn.write(%x, %sum)
  // CHECK-NEXT: cudnn.return(%size, %out, %part, %s)
  cudnn.return(%size, %out, %part, %s)
}

// -----

// CHECK: cudnn.graph @views(%x: !cudnn.tensor<[4, 6], c64>) {
cudnn.graph @views(%x: !cudnn.tensor<[4, 6], c64>) {
  // CHECK-NEXT: %a = cudnn.reshape(%x) {shape = [24, 1]} : !cudnn.tensor<*, *>
  %a = cudnn.reshape(%x) {shape = [24, 1]} : !cudnn.tensor<*, *>
  // CHECK-NEXT: %b = cudnn.permute(%x) {order = [1, 0]} : !cudnn.tensor<*, c64>
  %b = cudnn.permute(%x) {order = [1, 0]} : !cudnn.tensor<*, c64>
  // CHECK-NEXT: %c = cudnn.broadcast(%a) {shape = [24, 5]} : !cudnn.tensor<[24, 5], *>
  %c = cudnn.broadcast(%a) {shape = [24, 5]} : !cudnn.tensor<[24, 5], *>
  // CHECK-NEXT: %d = cudnn.slice(%x) {start = [0, 1], shape = [4, 3], step = [1, 2]} : !cudnn.tensor<[4, 3], c64>
  %d = cudnn.slice(%x) {start = [0, 1], shape = [4, 3], step = [1, 2]} : !cudnn.tensor<[4, 3], c64>
  // CHECK-NEXT: cudnn.return(%d)
  cudnn.return(%d)
}

// -----

// CHECK: cudnn.graph @elementwise(%x: !cudnn.tensor<[4, 6], f16>, %i: !cudnn.tensor<[4, 1], i32>) {
cudnn.graph @elementwise(%x: !cudnn.tensor<[4, 6], f16>, %i: !cudnn.tensor<[4, 1], i32>) {
  // CHECK-NEXT: %a = cudnn.pointwise(%x, %x) {mode = "add", compute = f32} : !cudnn.tensor<*, *>
  %a = cudnn.pointwise(%x, %x) {mode = "add", compute = f32} : !cudnn.tensor<*, *>
  // CHECK-NEXT: %low = cudnn.constant() {value = -inf, shape = [], dtype = f32} : !cudnn.tensor<*, *>
  %low = cudnn.constant() {value = -inf, shape = [], dtype = f32} : !cudnn.tensor<*, *>
  // CHECK-NEXT: %nan = cudnn.constant() {value = nan, shape = [1], dtype = f32} : !cudnn.tensor<*, *>
  %nan = cudnn.constant() {value = nan, shape = [1], dtype = f32} : !cudnn.tensor<*, *>
  // CHECK-NEXT: %zero = cudnn.constant() {value = -0.0, shape = [1], dtype = f32} : !cudnn.tensor<*, *>
  %zero = cudnn.constant() {value = -0.0, shape = [1], dtype = f32} : !cudnn.tensor<*, *>
  // CHECK-NEXT: %yes = cudnn.constant() {value = true, shape = [1], dtype = bool} : !cudnn.tensor<*, *>
  %yes = cudnn.constant() {value = true, shape = [1], dtype = bool} : !cudnn.tensor<*, *>
  // CHECK-NEXT: %j = cudnn.iota() {shape = [1, 6], axis = 1} : !cudnn.tensor<[1, 6], i64>
  %j = cudnn.iota() {shape = [1, 6], axis = 1} : !cudnn.tensor<[1, 6], i64>
  // CHECK-NEXT: %b = cudnn.concatenate(%x, %x) {axis = 1} : !cudnn.tensor<*, *>
  %b = cudnn.concatenate(%x, %x) {axis = 1} : !cudnn.tensor<*, *>
  // CHECK-NEXT: %c = cudnn.pad(%x) {low = [0, 1], high = [2, 0], value = 1.5} : !cudnn.tensor<*, *>
  %c = cudnn.pad(%x) {low = [0, 1], high = [2, 0], value = 1.5} : !cudnn.tensor<*, *>
  // CHECK-NEXT: %d = cudnn.gather(%x, %i, %j) {wrap = true} : !cudnn.tensor<*, *>
  %d = cudnn.gather(%x, %i, %j) {wrap = true} : !cudnn.tensor<*, *>
  // CHECK-NEXT: %e = cudnn.scatter(%a, %a, %i, %j) {add = true} : !cudnn.tensor<*, *>
  %e = cudnn.scatter(%a, %a, %i, %j) {add = true} : !cudnn.tensor<*, *>
  // CHECK-NEXT: cudnn.return(%b, %c, %d, %e)
  cudnn.return(%b, %c, %d, %e)
}

// -----

// CHECK: cudnn.graph @rows(%x: !cudnn.tensor<[4, 6], f32>, %g: !cudnn.tensor<[1, 6], f32>) {
cudnn.graph @rows(%x: !cudnn.tensor<[4, 6], f32>, %g: !cudnn.tensor<[1, 6], f32>) {
  // CHECK-NEXT: %a = cudnn.reduce(%x) {axes = [0, 1], mode = "max"} : !cudnn.tensor<*, *>
  %a = cudnn.reduce(%x) {axes = [0, 1], mode = "max"} : !cudnn.tensor<*, *>
  // CHECK-NEXT: %b = cudnn.softmax(%x) {axes = [1], log = true} : !cudnn.tensor<*, *>
  %b = cudnn.softmax(%x) {axes = [1], log = true} : !cudnn.tensor<*, *>
  // CHECK-NEXT: %c = cudnn.layer_norm(%x, scale = %g, bias = %g) {axes = [1], epsilon = 1.0e-05} : !cudnn.tensor<*, *>
  %c = cudnn.layer_norm(%x, scale = %g, bias = %g) {axes = [1], epsilon = 1.0e-05} : !cudnn.tensor<*, *>
  // CHECK-NEXT: %d = cudnn.rms_norm(%x, bias = %g) {axes = [1], epsilon = 0.5} : !cudnn.tensor<*, *>
  %d = cudnn.rms_norm(%x, bias = %g) {axes = [1], epsilon = 0.5} : !cudnn.tensor<*, *>
  // CHECK-NEXT: cudnn.return(%a, %b, %c, %d)
  cudnn.return(%a, %b, %c, %d)
}

// -----

// CHECK: cudnn.graph @contractions(%x: !cudnn.tensor<[2, 2, 8, 8], f32>, %w: !cudnn.tensor<[2, 1, 3, 3], f32>, %m: !cudnn.tensor<[1, 1, 8, 8], bool>) {
cudnn.graph @contractions(%x: !cudnn.tensor<[2, 2, 8, 8], f32>, %w: !cudnn.tensor<[2, 1, 3, 3], f32>, %m: !cudnn.tensor<[1, 1, 8, 8], bool>) {
  // CHECK-NEXT: %a = cudnn.matmul(%x, %x, bias = %x) {tf32 = true} : !cudnn.tensor<*, *>
  %a = cudnn.matmul(%x, %x, bias = %x) {tf32 = true} : !cudnn.tensor<*, *>
  // CHECK-NEXT: %b = cudnn.conv_fprop(%x, %w) {stride = [1, 2], dilation = [2, 1], pad_low = [1, 0], pad_high = [0, 1], groups = 2} : !cudnn.tensor<*, *>
  %b = cudnn.conv_fprop(%x, %w) {stride = [1, 2], dilation = [2, 1], pad_low = [1, 0], pad_high = [0, 1], groups = 2} : !cudnn.tensor<*, *>
  // CHECK-NEXT: %c = cudnn.pool(%x) {stride = [2, 2], dilation = [1, 1], pad_low = [0, 0], pad_high = [0, 0], mode = "average", window = [2, 2]} : !cudnn.tensor<*, *>
  %c = cudnn.pool(%x) {stride = [2, 2], dilation = [1, 1], pad_low = [0, 0], pad_high = [0, 0], mode = "average", window = [2, 2]} : !cudnn.tensor<*, *>
  // CHECK-NEXT: %d = cudnn.sdpa(%x, %x, %x, bias = %x, mask = %m) {scale = 0.125, left = 4, right = 0, anchor = "end"} : !cudnn.tensor<*, *>
  %d = cudnn.sdpa(%x, %x, %x, bias = %x, mask = %m) {scale = 0.125, left = 4, right = 0, anchor = "end"} : !cudnn.tensor<*, *>
  // CHECK-NEXT: cudnn.return(%a, %b, %c, %d)
  cudnn.return(%a, %b, %c, %d)
}
