// RUN: %exits 1 cudnn-opt %s --split-input-file | filecheck %s

// The rules of modules, types, graphs, and the ways in which values leave a graph.

// CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: builtin.module: has one region of one block
"builtin.module"() : () -> ()

// -----

// CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: builtin.module: a module holds one cudnn.graph, and this one has 0
builtin.module {
}

// -----

cudnn.graph @a() {
  cudnn.return()
}
// CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.graph: a module holds one cudnn.graph, and this one has 2
cudnn.graph @b() {
  cudnn.return()
}

// -----

cudnn.graph @a() {
  cudnn.return()
}
// CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.size: cannot stand outside a cudnn.graph
%s = cudnn.size() : !cudnn.size<1>

// -----

// CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: builtin.module: the module's cudnn.target must be a string
builtin.module attributes {cudnn.target = 90} {
}

// -----

// CHECK: error: unsupported: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: builtin.module: there is no target 'sm75'; choose one of sm80,
builtin.module attributes {cudnn.target = "sm75"} {
}

// -----

// CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: builtin.module: '9' is no cuDNN version
builtin.module attributes {cudnn.version = "9"} {
}

// -----

// CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.graph: a tensor has rank 17; the limit is 16
cudnn.graph @main(%x: !cudnn.tensor<[1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1], f32>) {
  cudnn.return()
}

// -----

// CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.graph: strides [4, 1] need a shape of rank 2
cudnn.graph @main(%x: !cudnn.tensor<[4], f32, strides [4, 1]>) {
  cudnn.return()
}

// -----

// CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.graph: sizes and strides lie between 0 and 2**63, and -4 does not
cudnn.graph @main(%x: !cudnn.tensor<[-4], f32>) {
  cudnn.return()
}

// -----

// CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.graph: sizes and strides lie between 0 and 2**63
cudnn.graph @main(%x: !cudnn.tensor<[4], f32, strides [9223372036854775808]>) {
  cudnn.return()
}

// -----

// CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.graph: align is a power of two from the element's size up to 16, not 12
cudnn.graph @main(%x: !cudnn.tensor<[4], f32, strides [1], align 12>) {
  cudnn.return()
}

// -----

// CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.graph: align is a power of two from the element's size up to 16, not 2
cudnn.graph @main(%x: !cudnn.tensor<[4], f32, strides [1], align 2>) {
  cudnn.return()
}

// -----

// CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.graph: must end in cudnn.return
cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  %y = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<*, *>
}

// -----

cudnn.graph @main() {
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.return: must be the last op of its region
  cudnn.return()
  cudnn.return()
}

// -----

// CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.graph: argument 0 needs a shape
cudnn.graph @main(%x: !cudnn.tensor<*, *>) {
  cudnn.return()
}

// -----

// CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.graph: argument 0 needs a shape
cudnn.graph @main(%x: f32) {
  cudnn.return()
}

// -----

// CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.graph: n needs lower <= hint <= upper
cudnn.graph @main<n {lower = 8, hint = 4}>(%x: !cudnn.tensor<[n], f32>) {
  cudnn.return()
}

// -----

// CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.graph: n needs lower <= hint <= upper, and a divisor from 1 up
cudnn.graph @main<n {divisor = 0}>(%x: !cudnn.tensor<[n], f32>) {
  cudnn.return()
}

// -----

// CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.graph: n is declared twice
cudnn.graph @main<n, n>(%x: !cudnn.tensor<[n], f32>) {
  cudnn.return()
}

// -----

// CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.graph: no argument has a size from which n can be read
cudnn.graph @main<n>(%x: !cudnn.tensor<[n*n], f32>) {
  cudnn.return()
}

// -----

cudnn.graph @main() {
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: arith.constant: has no place on the graph level
  %c = arith.constant 1 : i64
  cudnn.return()
}

// -----

cudnn.graph @main() {
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.size: returns a !cudnn.size
  %y = cudnn.size() : !cudnn.tensor<[4], f32>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%s: !cudnn.size<4>) {
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.output: copies a tensor
  %y = cudnn.output(%s) : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.output: is only returned
  %a = cudnn.output(%x) : !cudnn.tensor<*, *>
  %y = cudnn.pointwise(%a) {mode = "exp"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.output: copies f32[4] as f16[4]
  %y = cudnn.output(%x) : !cudnn.tensor<[4], f16>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.output: copies f32[4] as *[5]
  %y = cudnn.output(%x) : !cudnn.tensor<[5], *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  %a = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<*, *>
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.alias: aliases a tensor argument or a cudnn.output
  %y = cudnn.alias(%a) : !cudnn.tensor<[4], f32, strides [1]>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.alias: is only returned
  %a = cudnn.alias(%x) : !cudnn.tensor<[4], f32, strides [1]>
  %y = cudnn.pointwise(%a) {mode = "exp"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  %a = cudnn.output(%x) : !cudnn.tensor<[4], f32, strides [1]>
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.alias: reaches outside the output f32[4]
  %y = cudnn.alias(%a) {offset = 1} : !cudnn.tensor<[4], f32, strides [1]>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.alias: needs a complete type
  %y = cudnn.alias(%x) : !cudnn.tensor<[4], f32>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  %a = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<*, *>
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.write: writes a tensor to a tensor argument
  cudnn.write(%a, %x)
  cudnn.return()
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.write: an argument is written once
  cudnn.write(%x, %x)
  cudnn.write(%x, %x)
  cudnn.return()
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>, %v: !cudnn.tensor<[5], f32>) {
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.write: cannot write f32[5] to f32[4]
  cudnn.write(%x, %v)
  cudnn.return()
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32, strides [0]>, %v: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.write: the argument overlaps itself
  cudnn.write(%x, %v)
  cudnn.return()
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.aten: needs the shape and dtype of every result
  %y = cudnn.aten(%x) {target = "aten.abs.default", arguments = "[[], {}]"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.size<4>) {
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.aten: takes tensors
  %y = cudnn.aten(%x) {target = "aten.abs.default", arguments = "[[], {}]"} : !cudnn.tensor<[4], f32>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.aten: 'layouts' has one entry per operand
  %y = cudnn.aten(%x) {target = "aten.abs.default", arguments = "[[], {}]", layouts = [none, none]} : !cudnn.tensor<[4], f32>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.aten: the layout [4, 1] does not have the rank of f32[4]
  %y = cudnn.aten(%x) {target = "aten.abs.default", arguments = "[[], {}]", layouts = [[4, 1]]} : !cudnn.tensor<[4], f32>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.aten: 'picks' has one entry per result
  %y = cudnn.aten(%x) {target = "aten.abs.default", arguments = "[[], {}]", picks = [0, 1]} : !cudnn.tensor<[4], f32>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.aten: 'target' is namespace.name.overload
  %y = cudnn.aten(%x) {target = "abs", arguments = "[[], {}]"} : !cudnn.tensor<[4], f32>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.aten: there is no value 1
  %y = cudnn.aten(%x) {target = "aten.abs.default", arguments = "[[{\"value\": 1}], {}]"} : !cudnn.tensor<[4], f32>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.aten: there is no value 0.0
  %y = cudnn.aten(%x) {target = "aten.abs.default", arguments = "[[{\"value\": 0.0}], {}]"} : !cudnn.tensor<[4], f32>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.aten: there is no size 0
  %y = cudnn.aten(%x) {target = "aten.abs.default", arguments = "[[{\"size\": 0}], {}]"} : !cudnn.tensor<[4], f32>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.aten: 'arguments' is a list of positional arguments and an object of named ones
  %y = cudnn.aten(%x) {target = "aten.abs.default", arguments = "[]"} : !cudnn.tensor<[4], f32>
  cudnn.return(%y)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32>) {
  // CHECK: error: invalid: {{.*}}errors_graph.mlir:[[# @LINE + 1]]: cudnn.aten: 'arguments' is not JSON
  %y = cudnn.aten(%x) {target = "aten.abs.default", arguments = "["} : !cudnn.tensor<[4], f32>
  cudnn.return(%y)
}
