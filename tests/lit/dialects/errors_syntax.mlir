// RUN: %exits 1 cudnn-opt %s --split-input-file | filecheck %s

// Text that does not parse, and ops whose form is wrong.

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 2]]:
  // CHECK: {{.*}}cudnn.nothing
  %y = cudnn.nothing(%x) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 2]]:
  // CHECK: %z is not defined before this use
  %y = cudnn.pointwise(%z) {mode = "exp"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 2]]:
  // CHECK: named operands come last
  %y = cudnn.matmul(%x, bias = %x, %x) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main() {
  // CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 2]]:
  // CHECK: 'axis' is given twice
  %y = cudnn.iota() {axis = 0, axis = 0} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main() {
  // CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 2]]:
  // CHECK: expected a value
  %y = cudnn.iota() {axis = } : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main() {
  // CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 2]]:
  // CHECK: an integer is too large
  %y = cudnn.iota() {axis = 10000000000000000000000000000000000000000} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%a: i64) {
  // CHECK: error: invalid: {{.*}}errors_syntax.mlir:{{[0-9]+}}: cannot be parsed
  %y = arith.addf %a, %a : i64
  cudnn.return(%y)
}

// -----

// CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 2]]:
// CHECK: expected an integer or a size, not 1.5
cudnn.graph @main(%x: !cudnn.tensor<[1.5], f32>) {
  cudnn.return()
}

// -----

// CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 2]]:
// CHECK: max takes two sizes
cudnn.graph @main(%x: !cudnn.tensor<[max(1)], f32>) {
  cudnn.return()
}

// -----

// CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 2]]:
// CHECK: floordiv takes a positive divisor
cudnn.graph @main(%x: !cudnn.tensor<[floordiv(4, 0)], f32>) {
  cudnn.return()
}

// -----

// CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 2]]:
// CHECK: floordiv takes a positive divisor
cudnn.graph @main<n>(%x: !cudnn.tensor<[n, floordiv(4, n - 1024)], f32>) {
  cudnn.return()
}

// -----

// CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 2]]:
// CHECK: 'n' is no dtype and no declared symbol
cudnn.graph @main(%x: !cudnn.tensor<[n], f32>) {
  cudnn.return()
}

// -----

// CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 2]]:
// CHECK: expected a dtype or *
cudnn.graph @main(%x: !cudnn.tensor<[4], 3>) {
  cudnn.return()
}

// -----

// CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 2]]:
// CHECK: a symbol has a name of its own
cudnn.graph @main<max>(%x: !cudnn.tensor<[4], f32>) {
  cudnn.return()
}

// -----

// CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 2]]:
// CHECK: a symbol has a name of its own, and the integers divisor, lower, upper, hint
cudnn.graph @main<n {size = 3}>(%x: !cudnn.tensor<[4], f32>) {
  cudnn.return()
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 1]]: cudnn.permute: has no parameter 'axes'; its parameters are: order
  %y = cudnn.permute(%x) {axes = [0]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 1]]: cudnn.permute: 'order' must be a list, each an integer from 0 up, not (-1,)
  %y = cudnn.permute(%x) {order = [-1]} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 1]]: cudnn.pointwise: 'mode' must be one of exp,
  %y = cudnn.pointwise(%x) {mode = "softplus"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 1]]: cudnn.permute: needs the parameter 'order'
  %y = cudnn.permute(%x) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 1]]: cudnn.matmul: cannot take 'mask' here
  %y = cudnn.matmul(%x, %x, mask = %x) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 1]]: cudnn.matmul: cannot take 'bias' here
  %y = cudnn.matmul(%x, %x, bias = %x, bias = %x) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 1]]: cudnn.matmul: takes the operands (a, b), but has 1
  %y = cudnn.matmul(%x) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 1]]: cudnn.matmul: has 1 result type(s)
  cudnn.matmul(%x, %x)
  cudnn.return()
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 1]]: cudnn.matmul: takes no @name
  %y = cudnn.matmul @name(%x, %x) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main() {
  // CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 1]]: dispatch.call: needs an @name
  dispatch.call() {label = ""}
  cudnn.return()
}

// -----

cudnn.graph @main() {
  // CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 1]]: dispatch.choice: has the regions (alternative), of one block each
  "dispatch.choice"() : () -> ()
  cudnn.return()
}

// -----

// CHECK: error: invalid: {{.*}}errors_syntax.mlir:[[# @LINE + 1]]: cudnn.graph: 'symbol_table' must be
"cudnn.graph"() <{symbol = #cudnn.value<"main">, symbol_table = #cudnn.value<[1]>}> ({}) : () -> ()
