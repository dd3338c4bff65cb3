// RUN: cudnn-opt %s --split-input-file -p verify,apply-defaults,infer-shapes,verify -o %t
// RUN: filecheck %s --input-file %t
// RUN: cudnn-opt %t --split-input-file -p verify,apply-defaults,infer-shapes,verify | diff %t -
// RUN: cudnn-opt %s --split-input-file -p apply-defaults,infer-shapes,verify,infer-shapes,verify | diff %t -

// Under Frontend's convention, attention's undeclared results are packed BHSD, even where its operands are BSHD.
// A declared layout survives exactly, and inferring or verifying again changes nothing.

// CHECK-LABEL: @half_forward(
// CHECK: cudnn.sdpa({{.*}} : !cudnn.tensor<[2, 4, 16, 64], f16, strides [4096, 1024, 64, 1]>, !cudnn.tensor<[2, 4, 16, 1], f32, strides [64, 16, 1, 1]>
cudnn.graph @half_forward(%q: !cudnn.tensor<[2, 4, 16, 64], f16, strides [4096, 64, 256, 1]>, %k: !cudnn.tensor<[2, 2, 32, 64], f16, strides [4096, 64, 128, 1]>) attributes {convention = "frontend"} {
  %o, %stats = cudnn.sdpa(%q, %k, %k) {outputs = ["stats"], scale = 0.125} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%o, %stats)
}

// -----

// CHECK-LABEL: @half_backward(
// CHECK: cudnn.sdpa_backward({{.*}} : !cudnn.tensor<[2, 4, 16, 64], f16, strides [4096, 1024, 64, 1]>, !cudnn.tensor<[2, 2, 32, 64], f16, strides [4096, 2048, 64, 1]>, !cudnn.tensor<[2, 2, 32, 64], f16, strides [4096, 2048, 64, 1]>
cudnn.graph @half_backward(%q: !cudnn.tensor<[2, 4, 16, 64], f16, strides [4096, 64, 256, 1]>, %k: !cudnn.tensor<[2, 2, 32, 64], f16, strides [4096, 64, 128, 1]>, %stats: !cudnn.tensor<[2, 4, 16, 1], f32>) attributes {convention = "frontend"} {
  %dq, %dk, %dv = cudnn.sdpa_backward(%q, %k, %k, %q, %q, %stats) {scale = 0.125} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%dq, %dk, %dv)
}

// -----

// CHECK-LABEL: @half_declared(
// CHECK: cudnn.sdpa({{.*}} : !cudnn.tensor<[2, 4, 16, 64], f16, strides [5120, 80, 320, 1]>, !cudnn.tensor<[2, 4, 16, 1], f32, strides [64, 1, 4, 7]>
// CHECK: cudnn.sdpa_backward({{.*}} : !cudnn.tensor<[2, 4, 16, 64], f16, strides [5120, 80, 320, 1]>, !cudnn.tensor<[2, 2, 32, 64], f16, strides [128, 64, 256, 1]>, !cudnn.tensor<[2, 2, 32, 64], f16, strides [4096, 2048, 64, 1]>
cudnn.graph @half_declared(%q: !cudnn.tensor<[2, 4, 16, 64], f16, strides [4096, 64, 256, 1]>, %k: !cudnn.tensor<[2, 2, 32, 64], f16, strides [4096, 64, 128, 1]>, %stats: !cudnn.tensor<[2, 4, 16, 1], f32>) attributes {convention = "frontend"} {
  %o, %rows = cudnn.sdpa(%q, %k, %k) {outputs = ["stats"], scale = 0.125} : !cudnn.tensor<[2, 4, 16, 64], f16, strides [5120, 80, 320, 1]>, !cudnn.tensor<[2, 4, 16, 1], f32, strides [64, 1, 4, 7]>
  %dq, %dk, %dv = cudnn.sdpa_backward(%q, %k, %k, %q, %q, %stats) {scale = 0.125} : !cudnn.tensor<[2, 4, 16, 64], f16, strides [5120, 80, 320, 1]>, !cudnn.tensor<[2, 2, 32, 64], f16, strides [128, 64, 256, 1]>, !cudnn.tensor<*, *>
  cudnn.return(%o, %rows, %dq, %dk, %dv)
}

// -----

// CHECK-LABEL: @float8_forward(
// CHECK: cudnn.sdpa({{.*}} : !cudnn.tensor<[2, 4, 16, 64], f8e4m3, strides [4096, 1024, 64, 1]>, !cudnn.tensor<[2, 4, 16, 1], f32, strides [64, 16, 1, 1]>
cudnn.graph @float8_forward(%q: !cudnn.tensor<[2, 4, 16, 64], f8e4m3, strides [4096, 64, 256, 1]>, %k: !cudnn.tensor<[2, 2, 32, 64], f8e4m3, strides [4096, 64, 128, 1]>, %s: !cudnn.tensor<[1, 1, 1, 1], f32>) attributes {convention = "frontend"} {
  %o, %stats = cudnn.sdpa(%q, %k, %k, descale_q = %s, descale_k = %s, descale_v = %s, descale_s = %s, scale_s = %s, scale_o = %s) {outputs = ["stats"], scale = 0.125} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%o, %stats)
}

// -----

// CHECK-LABEL: @float8_backward(
// CHECK: cudnn.sdpa_backward({{.*}} : !cudnn.tensor<[2, 4, 16, 64], f8e4m3, strides [4096, 1024, 64, 1]>, !cudnn.tensor<[2, 2, 32, 64], f8e4m3, strides [4096, 2048, 64, 1]>, !cudnn.tensor<[2, 2, 32, 64], f8e4m3, strides [4096, 2048, 64, 1]>
cudnn.graph @float8_backward(%q: !cudnn.tensor<[2, 4, 16, 64], f8e4m3, strides [4096, 64, 256, 1]>, %k: !cudnn.tensor<[2, 2, 32, 64], f8e4m3, strides [4096, 64, 128, 1]>, %stats: !cudnn.tensor<[2, 4, 16, 1], f32>, %s: !cudnn.tensor<[1, 1, 1, 1], f32>) attributes {convention = "frontend"} {
  %dq, %dk, %dv = cudnn.sdpa_backward(%q, %k, %k, %q, %q, %stats, descale_q = %s, descale_k = %s, descale_v = %s, descale_s = %s, scale_s = %s, descale_o = %s, descale_d_o = %s, descale_dp = %s, scale_dq = %s, scale_dk = %s, scale_dv = %s, scale_dp = %s) {scale = 0.125} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%dq, %dk, %dv)
}

// -----

// CHECK-LABEL: @float8_declared(
// CHECK: cudnn.sdpa({{.*}} : !cudnn.tensor<[2, 4, 16, 64], f8e4m3, strides [5120, 80, 320, 1]>, !cudnn.tensor<[2, 4, 16, 1], f32, strides [64, 1, 4, 7]>
// CHECK: cudnn.sdpa_backward({{.*}} : !cudnn.tensor<[2, 4, 16, 64], f8e4m3, strides [5120, 80, 320, 1]>, !cudnn.tensor<[2, 2, 32, 64], f8e4m3, strides [128, 64, 256, 1]>, !cudnn.tensor<[2, 2, 32, 64], f8e4m3, strides [4096, 2048, 64, 1]>
cudnn.graph @float8_declared(%q: !cudnn.tensor<[2, 4, 16, 64], f8e4m3, strides [4096, 64, 256, 1]>, %k: !cudnn.tensor<[2, 2, 32, 64], f8e4m3, strides [4096, 64, 128, 1]>, %stats: !cudnn.tensor<[2, 4, 16, 1], f32>, %s: !cudnn.tensor<[1, 1, 1, 1], f32>) attributes {convention = "frontend"} {
  %o, %rows = cudnn.sdpa(%q, %k, %k, descale_q = %s, descale_k = %s, descale_v = %s, descale_s = %s, scale_s = %s, scale_o = %s) {outputs = ["stats"], scale = 0.125} : !cudnn.tensor<[2, 4, 16, 64], f8e4m3, strides [5120, 80, 320, 1]>, !cudnn.tensor<[2, 4, 16, 1], f32, strides [64, 1, 4, 7]>
  %dq, %dk, %dv = cudnn.sdpa_backward(%q, %k, %k, %q, %q, %stats, descale_q = %s, descale_k = %s, descale_v = %s, descale_s = %s, scale_s = %s, descale_o = %s, descale_d_o = %s, descale_dp = %s, scale_dq = %s, scale_dk = %s, scale_dv = %s, scale_dp = %s) {scale = 0.125} : !cudnn.tensor<[2, 4, 16, 64], f8e4m3, strides [5120, 80, 320, 1]>, !cudnn.tensor<[2, 2, 32, 64], f8e4m3, strides [128, 64, 256, 1]>, !cudnn.tensor<*, *>
  cudnn.return(%o, %rows, %dq, %dk, %dv)
}

// -----

// CHECK-LABEL: @statistics_ignore_the_default(
// CHECK: cudnn.sdpa({{.*}} : !cudnn.tensor<[2, 4, 16, 64], bf16, strides [4096, 1024, 64, 1]>, !cudnn.tensor<[2, 4, 16, 1], f32, strides [64, 16, 1, 1]>
cudnn.graph @statistics_ignore_the_default(%q: !cudnn.tensor<[2, 4, 16, 64], *>) attributes {io_dtype = bf16, convention = "frontend"} {
  %o, %stats = cudnn.sdpa(%q, %q, %q) {outputs = ["stats"], scale = 0.125} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%o, %stats)
}
