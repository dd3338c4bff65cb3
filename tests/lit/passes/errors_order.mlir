// A pass that runs out of order says what it needs.

// RUN: %exits 1 cudnn-opt %s -p infer-shapes | filecheck %s --check-prefix DTYPES
// DTYPES: error: invalid: {{.*}}errors_order.mlir:{{[0-9]+}}: cudnn.pointwise: an operand has no dtype{{.*}} run apply-defaults first

// RUN: %exits 1 cudnn-opt %s -p apply-defaults,simplify | filecheck %s --check-prefix SHAPES
// SHAPES: error: invalid: {{.*}}errors_order.mlir:{{[0-9]+}}: cudnn.pointwise: simplify needs shapes and dtypes{{.*}} run apply-defaults and infer-shapes first

// RUN: %exits 1 cudnn-opt %s -p apply-defaults,infer-shapes,partition | filecheck %s --check-prefix OUTPUTS
// OUTPUTS: error: invalid: {{.*}}errors_order.mlir:{{[0-9]+}}: cudnn.graph: partition needs the outputs marked{{.*}} run infer-layouts first

// RUN: %exits 1 cudnn-opt %s -p apply-defaults,infer-shapes,infer-layouts,assign-layouts | filecheck %s --check-prefix EARLY
// EARLY: error: invalid: {{.*}}errors_order.mlir:{{[0-9]+}}: cudnn.pointwise: assign-layouts works on the dispatch level, where this op has no place

// RUN: %exits 1 cudnn-opt %s -p apply-defaults,infer-shapes,infer-layouts,partition,lower-dispatches | filecheck %s --check-prefix STRIDES
// STRIDES: error: invalid: {{.*}}errors_order.mlir:{{[0-9]+}}: dispatch.region: lower-dispatches needs strides{{.*}} run infer-layouts and assign-layouts first

// RUN: %exits 1 cudnn-opt %s -p apply-defaults,infer-shapes,infer-layouts,partition,assign-layouts,plan-memory | filecheck %s --check-prefix CALLS
// CALLS: error: invalid: {{.*}}errors_order.mlir:{{[0-9]+}}: dispatch.region: plan-memory works on the kernel level, where this op has no place

// RUN: %exits 1 cudnn-opt %s -p apply-defaults,infer-shapes,infer-layouts,partition,gate | filecheck %s --check-prefix LATE
// LATE: error: invalid: {{.*}}errors_order.mlir:{{[0-9]+}}: dispatch.region: gate works on the graph level, where this op has no place

// RUN: %exits 1 cudnn-opt %s -p compile,compile | filecheck %s --check-prefix TWICE
// TWICE: error: invalid: {{.*}}errors_order.mlir:{{[0-9]+}}: plan.program: apply-defaults works on the graph level

cudnn.graph @main(%x: !cudnn.tensor<[4], *>) attributes {io_dtype = f32} {
  %a = cudnn.pointwise(%x) {mode = "exp"} : !cudnn.tensor<*, *>
  %y = cudnn.pointwise(%a) {mode = "neg"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}
