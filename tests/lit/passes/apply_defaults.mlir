// RUN: cudnn-opt %s --split-input-file -p 'apply-defaults{cudnn=9.20.1}' | filecheck %s

// Defaults fill in only what is unset.

// CHECK-LABEL: @arguments<
// CHECK-SAME: %x: !cudnn.tensor<[4, n], f16, strides [n, 1]>, %y: !cudnn.tensor<[4, 2], f32, strides [1, 4]>
cudnn.graph @arguments<n>(%x: !cudnn.tensor<[4, n], *>, %y: !cudnn.tensor<[4, 2], f32, strides [1, 4]>) attributes {io_dtype = f16} {
  cudnn.return(%x)
}

// -----

// CHECK-LABEL: @results(
// CHECK-NEXT: %a = {{.*}}: !cudnn.tensor<*, f32>
// CHECK-NEXT: %b = {{.*}}: !cudnn.tensor<*, f64>
// CHECK-NEXT: %c = {{.*}}: !cudnn.tensor<*, f16>
cudnn.graph @results(%x: !cudnn.tensor<[4], *>) attributes {io_dtype = f16, intermediate_dtype = f32} {
  %a = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<*, *>
  %b = cudnn.pointwise(%a) {mode = "exp"} : !cudnn.tensor<*, f64>
  %c = cudnn.pointwise(%b) {mode = "exp"} : !cudnn.tensor<*, *>
  cudnn.return(%c)
}

// -----

// Their dtypes are not a choice.
// CHECK-LABEL: @comparisons_and_views(
// CHECK-NEXT: %a = {{.*}}: !cudnn.tensor<*, *>
// CHECK-NEXT: %b = {{.*}}: !cudnn.tensor<*, *>
cudnn.graph @comparisons_and_views(%x: !cudnn.tensor<[4], f32>) attributes {io_dtype = f16, intermediate_dtype = f16} {
  %a = cudnn.reshape(%x) {shape = [2, 2]} : !cudnn.tensor<*, *>
  %b = cudnn.pointwise(%a, %a) {mode = "eq"} : !cudnn.tensor<*, *>
  cudnn.return(%b)
}

// -----

// The module after this one keeps its own target, and takes the option's version.
// CHECK-LABEL: @no_defaults(
// CHECK-NEXT: %a = {{.*}}: !cudnn.tensor<*, *>
// CHECK: cudnn.target = "sm100", cudnn.version = "9.20.1"
cudnn.graph @no_defaults(%x: !cudnn.tensor<[4], f32>) {
  %a = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<*, *>
  cudnn.return(%a)
}

// -----

// CHECK-LABEL: @scalar(
// CHECK-SAME: %x: !cudnn.tensor<[], f32, strides []>
builtin.module attributes {cudnn.target = "sm100", cudnn.version = "9.12.0"} {
  cudnn.graph @scalar(%x: !cudnn.tensor<[], f32>) {
    cudnn.return(%x)
  }
}
