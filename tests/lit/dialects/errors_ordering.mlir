// RUN: %exits 1 cudnn-opt %s --split-input-file | filecheck %s

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}cudnn.sort: cannot take 5 of a row of 4
  %y, %i = cudnn.sort(%x) {axis = 0, count = 5} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}cudnn.sort: has the results (values, indices)
  %y = cudnn.sort(%x) {axis = 0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}cudnn.scan: axes [1] must be distinct and below the rank, 1
  %y = cudnn.scan(%x) {axis = 1, mode = "sum"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}cudnn.histogram: needs integers, not f32[4]
  %y = cudnn.histogram(%x) {axis = 0, bins = 2} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[100], i32>, %c: !cudnn.tensor<[3, 8], i32>) {
  // CHECK: error: invalid: {{.*}}cudnn.distribute: the parts must cover a row
  %p, %s, %e = cudnn.distribute(%x, counts = %c) {axis = 0, bins = 8, span = 32} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%p)
}
