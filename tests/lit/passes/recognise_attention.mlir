// RUN: cudnn-opt %s --split-input-file -p infer-shapes,infer-layouts,simplify,recognise-attention | filecheck %s

// CHECK-LABEL: @spelled_out(
// CHECK-NEXT: cudnn.sdpa(%q, %k, %v) {scale = 0.125, right = 0, safe = false}
// CHECK-NEXT: cudnn.output
cudnn.graph @spelled_out(%q: !cudnn.tensor<[2, 4, 64, 64], bf16>, %k: !cudnn.tensor<[2, 4, 64, 64], bf16>,
                         %v: !cudnn.tensor<[2, 4, 64, 64], bf16>) {
  %kt = cudnn.permute(%k) {order = [0, 1, 3, 2]} : !cudnn.tensor<*, *>
  %s = cudnn.matmul(%q, %kt) : !cudnn.tensor<*, *>
  %scale = cudnn.constant() {value = 0.125, shape = [1, 1, 1, 1], dtype = bf16} : !cudnn.tensor<*, *>
  %scaled = cudnn.pointwise(%scale, %s) {mode = "mul"} : !cudnn.tensor<*, *>
  %i = cudnn.iota() {shape = [1, 1, 64, 1], axis = 2} : !cudnn.tensor<*, *>
  %j = cudnn.iota() {shape = [1, 1, 1, 64], axis = 3} : !cudnn.tensor<*, *>
  %later = cudnn.pointwise(%j, %i) {mode = "gt"} : !cudnn.tensor<*, *>
  %fill = cudnn.constant() {value = -1.0e+09, shape = [1, 1, 1, 1], dtype = bf16} : !cudnn.tensor<*, *>
  %masked = cudnn.pointwise(%later, %fill, %scaled) {mode = "where"} : !cudnn.tensor<*, *>
  %p = cudnn.softmax(%masked) {axes = [3]} : !cudnn.tensor<*, *>
  %o = cudnn.matmul(%p, %v) : !cudnn.tensor<*, *>
  cudnn.return(%o)
}

// -----

// CHECK-LABEL: @softmax_over_the_queries(
// CHECK-NOT: cudnn.sdpa
// CHECK: cudnn.softmax
cudnn.graph @softmax_over_the_queries(%x: !cudnn.tensor<[64, 64], bf16>) {
  %s = cudnn.matmul(%x, %x) : !cudnn.tensor<*, *>
  %p = cudnn.softmax(%s) {axes = [0]} : !cudnn.tensor<*, *>
  %o = cudnn.matmul(%p, %x) : !cudnn.tensor<*, *>
  cudnn.return(%o)
}

// -----

// CHECK-LABEL: @repeated_heads<
// CHECK-NEXT: cudnn.sdpa(%q, %k, %k) {scale = 0.125}
cudnn.graph @repeated_heads<keys>(%q: !cudnn.tensor<[2, 8, 1, 64], f16>, %k: !cudnn.tensor<[2, 2, keys, 64], f16>) {
  %apart = cudnn.reshape(%k) {shape = [2, 2, 1, keys, 64]} : !cudnn.tensor<*, *>
  %copies = cudnn.broadcast(%apart) {shape = [2, 2, 4, keys, 64]} : !cudnn.tensor<*, *>
  %all = cudnn.reshape(%copies) {shape = [2, 8, keys, 64]} : !cudnn.tensor<*, *>
  %o = cudnn.sdpa(%q, %all, %all) {scale = 0.125} : !cudnn.tensor<*, *>
  cudnn.return(%o)
}

// -----

// What a region does without the scores leaves it, and its last steps become a bias and a band.

// CHECK-LABEL: @region(
// CHECK-NEXT: cudnn.sdpa(%q, %q, %q, bias = %b) {scale = 0.125, left = 0} {{.*}} score_mod(
// CHECK-NEXT: mode = "tanh"
// CHECK-NEXT: cudnn.return
cudnn.graph @region(%q: !cudnn.tensor<[1, 1, 8, 64], f16>, %b: !cudnn.tensor<[1, 1, 8, 8], f32>) {
  %o = cudnn.sdpa(%q, %q, %q, %b) {scale = 0.125} : !cudnn.tensor<*, *>
      score_mod(%s: !cudnn.tensor<[1, 1, 8, 8], f32>, %bias: !cudnn.tensor<[1, 1, 8, 8], f32>) {
    %capped = cudnn.pointwise(%s) {mode = "tanh"} : !cudnn.tensor<[1, 1, 8, 8], f32>
    %i = cudnn.gen_index(%capped) {axis = 2} : !cudnn.tensor<[1, 1, 8, 8], i32>
    %j = cudnn.gen_index(%capped) {axis = 3} : !cudnn.tensor<[1, 1, 8, 8], i32>
    %visible = cudnn.pointwise(%j, %i) {mode = "ge", compute = f32} : !cudnn.tensor<[1, 1, 8, 8], bool>
    %fill = cudnn.constant() {value = -inf, shape = [1, 1, 1, 1], dtype = f32} : !cudnn.tensor<[1, 1, 1, 1], f32>
    %masked = cudnn.pointwise(%visible, %capped, %fill) {mode = "where"} : !cudnn.tensor<[1, 1, 8, 8], f32>
    %biased = cudnn.pointwise(%masked, %bias) {mode = "add"} : !cudnn.tensor<[1, 1, 8, 8], f32>
    cudnn.return(%biased)
  }
  cudnn.return(%o)
}

// -----

// With more queries than keys a row may see none, and so a finite fill gives no band.

// CHECK-LABEL: @finite_fill<
// CHECK: cudnn.sdpa({{.*}}mask = {{.*}}) {scale = 0.125, fill = -1000000000.0}
cudnn.graph @finite_fill<n, m>(%q: !cudnn.tensor<[1, 1, n, 64], f16>, %k: !cudnn.tensor<[1, 1, m, 64], f16>) {
  %i = cudnn.iota() {shape = [1, 1, n, 1], axis = 2} : !cudnn.tensor<*, *>
  %j = cudnn.iota() {shape = [1, 1, 1, m], axis = 3} : !cudnn.tensor<*, *>
  %shift = cudnn.constant() {value = m - n, shape = [1, 1, 1, 1], dtype = i64} : !cudnn.tensor<*, *>
  %place = cudnn.pointwise(%i, %shift) {mode = "add"} : !cudnn.tensor<*, *>
  %visible = cudnn.pointwise(%j, %place) {mode = "le"} : !cudnn.tensor<*, *>
  %o = cudnn.sdpa(%q, %k, %k, mask = %visible) {scale = 0.125, fill = -1.0e+09} : !cudnn.tensor<*, *>
  cudnn.return(%o)
}
