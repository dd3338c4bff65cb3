// The whole pipeline, for each family and option.

// RUN: cudnn-opt %examples/linear_gelu.mlir -p compile | filecheck %s --check-prefix SM90
// SM90: cudnn.target = "sm90"
// SM90: plan.program @main<rows
// SM90: plan.launch @matmul_bias_gelu_
// SM90-NOT: plan.launch
// SM90: kernel.gemm{{.*}}family = "sm90"

// RUN: cudnn-opt %examples/linear_gelu.mlir -p 'compile{target=sm80}' | filecheck %s --check-prefix SM80
// SM80: cudnn.target = "sm80"
// SM80: plan.step
// SM80: backend.operation_matmul
// SM80: kernel.matmul

// RUN: cudnn-opt %examples/linear_gelu.mlir -p 'compile{target=sm100 strict=true}' | filecheck %s --check-prefix SM100
// SM100: cudnn.target = "sm100"
// SM100: plan.launch @matmul_bias_gelu_
// SM100: kernel.{{gemm|matmul}} @

// RUN: cudnn-opt %examples/linear_gelu.mlir -p 'compile{target=sm120 strict=true}' | filecheck %s --check-prefix SM120
// SM120: cudnn.target = "sm120"
// SM120: plan.launch @matmul_bias_gelu_
// SM120: kernel.{{gemm|matmul}} @

// RUN: cudnn-opt %examples/linear_gelu.mlir -p 'compile{prefer=cudnn}' | filecheck %s --check-prefix PREFER
// PREFER: plan.step
// PREFER: backend.operation_matmul
// PREFER: kernel.gemm

// RUN: %exits 1 cudnn-opt %examples/linear_gelu.mlir -p 'compile{prefer=triton}' | filecheck %s --check-prefix ENGINE
// ENGINE: error: invalid: {{.*}}there is no engine 'triton' to prefer

// RUN: %exits 1 cudnn-opt %examples/linear_gelu.mlir -p 'compile{target=sm75}' | filecheck %s --check-prefix TARGET
// TARGET: error: unsupported: {{.*}}there is no target 'sm75'

// RUN: cudnn-opt %s -p compile | filecheck %s --check-prefix FALLBACK
// FALLBACK: plan.launch @aten_cumsum_default_
// FALLBACK: plan.aten

// RUN: %exits 1 cudnn-opt %s -p 'compile{strict=true}' | filecheck %s --check-prefix STRICT
// STRICT: error: unsupported: strict is on
// STRICT-NEXT: model.py:7: aten.cumsum.default: cudnnc: no rule

// RUN: cudnn-opt %s -p compile -o %t
// RUN: cudnn-opt %t -p verify | diff %t -

cudnn.graph @main(%x: !cudnn.tensor<[8], f32>) {
  %y = cudnn.aten(%x) {target = "aten.cumsum.default", arguments = "[[{\"value\": 0}, 0], {}]", reason = "no rule"} : !cudnn.tensor<[8], f32> loc("model.py":7:0)
  cudnn.return(%y)
}
