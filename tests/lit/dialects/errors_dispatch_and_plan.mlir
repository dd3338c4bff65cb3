// RUN: %exits 1 cudnn-opt %s --split-input-file | filecheck %s

// The rules of dispatches, calls and plans.

cudnn.graph @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: dispatch.region: each region must end in cudnn.return
  %y = dispatch.region(%x) {engine = "loop", label = "l"} : !cudnn.tensor<[4], f32> body(%a: !cudnn.tensor<[4], f32>) {
    %b = cudnn.pointwise(%a) {mode = "exp"} : !cudnn.tensor<[4], f32>
  }
  cudnn.return()
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: dispatch.region: takes and returns tensors of known shape and dtype
  %y = dispatch.region(%x) {engine = "loop", label = "l"} : !cudnn.tensor<*, *> body(%a: !cudnn.tensor<[4], f32>) {
    cudnn.return(%a)
  }
  cudnn.return()
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: dispatch.region: needs the shape and dtype of every value inside it
  %y = dispatch.region(%x) {engine = "loop", label = "l"} : !cudnn.tensor<[4], f32> body(%a: !cudnn.tensor<[4], f32>) {
    %b = cudnn.pointwise(%a) {mode = "exp"} : !cudnn.tensor<*, *>
    %c = cudnn.pointwise(%b) {mode = "exp"} : !cudnn.tensor<[4], f32>
    cudnn.return(%c)
  }
  cudnn.return()
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: dispatch.region: a region's arguments and returns must match the operands and results
  %y = dispatch.region(%x) {engine = "loop", label = "l"} : !cudnn.tensor<[5], f32> body(%a: !cudnn.tensor<[4], f32>) {
    cudnn.return(%a)
  }
  cudnn.return()
}

// -----

cudnn.graph @main() {
  // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: dispatch.region: 'in_place' needs an operand and a result
  dispatch.region() {engine = "loop", label = "l", in_place = true} body() {
    cudnn.return()
  }
  cudnn.return()
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: dispatch.choice: an alternative returns what cudnn.output makes
  %y = dispatch.choice(%x) : !cudnn.tensor<[4], f32> alternative(%a: !cudnn.tensor<[4], f32>) {
    cudnn.return(%a)
  }
  cudnn.return()
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  %y = dispatch.region(%x) {engine = "loop", label = "l"} : !cudnn.tensor<[4], f32> body(%a: !cudnn.tensor<[4], f32>) {
    // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: cudnn.return: uses a value that is not defined before it in its region
    cudnn.return(%x)
  }
  cudnn.return()
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  %y = dispatch.region(%x) {engine = "loop", label = "l"} : !cudnn.tensor<[4], f32> body(%a: !cudnn.tensor<[4], f32>) {
    // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: cudnn.output: has no place in dispatch.region
    %b = cudnn.output(%a) : !cudnn.tensor<[4], f32>
    cudnn.return(%b)
  }
  cudnn.return()
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  %y = dispatch.region(%x) {engine = "loop", label = "l"} : !cudnn.tensor<[4], f32> body(%a: !cudnn.tensor<[4], f32>) {
    cudnn.return(%a)
  }
  // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: cudnn.pointwise: has no place on the dispatch level
  %z = cudnn.pointwise(%y) {mode = "exp"} : !cudnn.tensor<[4], f32>
  cudnn.return(%z)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  dispatch.call @f(%x) {label = "l"}
  // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: cudnn.pointwise: has no place on the kernel level
  %z = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<[4], f32>
  cudnn.return(%z)
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: dispatch.call: @f is not defined
  dispatch.call @f(%x) {label = "l"}
  cudnn.return()
}

// -----

cudnn.graph @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: dispatch.call: takes and returns tensors of known shape and dtype
  %y = dispatch.call @f(%x) {label = "l"} : !cudnn.size<4>
  cudnn.return(%y)
}

// -----

cudnn.graph @main() {
  // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: dispatch.call: 'in_place' needs an operand and a result
  %y = dispatch.call @f() {label = "l", in_place = true} : !cudnn.tensor<[4], f32, strides [1]>
  cudnn.return(%y)
}

// -----

plan.program @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: plan.launch: @f takes 1 buffers, not 2
  plan.launch @f(%x, %x) {label = "l", writes = 1}
  cudnn.return()
}
plan.aten @f() {buffers = 1, program = ""}

// -----

plan.program @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: plan.launch: @k takes 2 sizes, not 0
  plan.launch @k(%x) {label = "l", writes = 1}
  cudnn.return()
}
kernel.loop @k() {buffers = [f32], sizes = 2, threads = 32, row_threads = 32} body(%r: i64, %c: i64) {
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
plan.aten @f() {buffers = 1, program = ""}
// CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: plan.aten: @f is defined twice
plan.aten @f() {buffers = 1, program = ""}

// -----

plan.program @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: cudnn.pointwise: has no place on the plan level
  %y = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<*, *>
  cudnn.return()
}

// -----

plan.program @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: plan.output: needs a complete type
  %y = plan.output() : !cudnn.tensor<[4], f32>
  cudnn.return()
}

// -----

plan.program @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: plan.temporary: only an alternative has scratch memory
  %y = plan.temporary() {space = "scratch", offset = 0} : !cudnn.tensor<[4], f32, strides [1]>
  cudnn.return()
}

// -----

plan.program @main(%x: !cudnn.tensor<[4], f32, strides [1]>) attributes {arena = 16} {
  // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: plan.temporary: ends past the arena
  %y = plan.temporary() {space = "arena", offset = 4} : !cudnn.tensor<[4], f32, strides [1]>
  cudnn.return()
}

// -----

plan.program @main(%x: !cudnn.tensor<[4], f32, strides [1]>) attributes {arena = 16} {
  // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: plan.temporary: starts before the arena
  %y = plan.temporary() {space = "arena", offset = -4} : !cudnn.tensor<[4], f32, strides [1]>
  cudnn.return()
}

// -----

plan.program @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  %s = cudnn.size() : !cudnn.size<4>
  // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: plan.view: views a buffer
  %y = plan.view(%s) : !cudnn.tensor<[4], f32, strides [1]>
  cudnn.return()
}

// -----

plan.program @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  %s = cudnn.size() : !cudnn.size<4>
  // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: plan.launch: takes buffers
  plan.launch @f(%s) {label = "l", writes = 1}
  cudnn.return()
}

// -----

plan.program @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: plan.launch: writes more buffers than it has
  plan.launch @f(%x) {label = "l", writes = 2}
  cudnn.return()
}

// -----

plan.program @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: plan.alternative: belongs in a plan.step
  plan.alternative() body() {
    %y = plan.view(%x) : !cudnn.tensor<[4], f32, strides [1]>
  }
  cudnn.return()
}

// -----

plan.program @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: plan.step: holds one plan.alternative or more
  plan.step() body() {
    %y = plan.view(%x) : !cudnn.tensor<[4], f32, strides [1]>
  }
  cudnn.return()
}

// -----

plan.program @main(%x: !cudnn.tensor<[4], f32, strides [1]>) {
  plan.step() body() {
    plan.alternative() body() {
      // CHECK: error: invalid: {{.*}}errors_dispatch_and_plan.mlir:[[# @LINE + 1]]: plan.output: has no place in plan.alternative
      %y = plan.output() : !cudnn.tensor<[4], f32, strides [1]>
    }
  }
  cudnn.return()
}
