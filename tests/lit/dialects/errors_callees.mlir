// RUN: %exits 1 cudnn-opt %s --split-input-file | filecheck %s

// The rules of kernels, scalar bodies and backend graphs.

cudnn.graph @main() {
  cudnn.return()
}
// CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: kernel.loop: its sizes start with rows, columns
kernel.loop @k() {buffers = [f32], sizes = 1, threads = 32, row_threads = 32} body(%r: i64, %c: i64) {
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
// CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: kernel.loop: 'lanes' is a power of two up to 16
kernel.loop @k() {buffers = [f32], sizes = 2, threads = 32, row_threads = 32, lanes = 3} body(%r: i64, %c: i64) {
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
// CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: kernel.loop: cannot compute on an opaque dtype
kernel.loop @k() {buffers = [c64], sizes = 2, threads = 32, row_threads = 32} body(%r: i64, %c: i64) {
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
// CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: kernel.loop: a block is whole warps, of up to 1024 threads
kernel.loop @k() {buffers = [f32], sizes = 2, threads = 48, row_threads = 32} body(%r: i64, %c: i64) {
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
// CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: kernel.loop: a row's threads divide a warp, or are whole warps
kernel.loop @k() {buffers = [f32], sizes = 2, threads = 96, row_threads = 48} body(%r: i64, %c: i64) {
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
// CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: kernel.loop: a body takes (i64, i64)
kernel.loop @k() {buffers = [f32], sizes = 2, threads = 32, row_threads = 32} body(%r: i64) {
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
// CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: kernel.loop: a body ends in scalar.yield()
kernel.loop @k() {buffers = [f32], sizes = 2, threads = 32, row_threads = 32} body(%r: i64, %c: i64) {
  scalar.yield(%r)
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
kernel.loop @k() {buffers = [f32], sizes = 2, threads = 32, row_threads = 32} body(%r: i64, %c: i64) {
  // CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: cudnn.return: has no place in kernel.loop
  cudnn.return()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
kernel.loop @k() {buffers = [f32], sizes = 2, threads = 32, row_threads = 32} body(%r: i64, %c: i64) {
  // CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: scalar.size: the kernel has 2 sizes
  %n = scalar.size() {slot = 2} : i64
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
kernel.loop @k() {buffers = [f32], sizes = 2, threads = 32, row_threads = 32} body(%r: i64, %c: i64) {
  // CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: scalar.size: a size is an i64
  %n = scalar.size() {slot = 0} : i32
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
kernel.loop @k() {buffers = [f32], sizes = 2, threads = 32, row_threads = 32} body(%r: i64, %c: i64) {
  // CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: scalar.load: the kernel has 1 buffers
  %v = scalar.load(%c) {buffer = 1} : f32
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
kernel.loop @k() {buffers = [f32], sizes = 2, threads = 32, row_threads = 32} body(%r: i64, %c: i64) {
  // CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: scalar.store: buffer 0 holds f32
  scalar.store(%c, %c) {buffer = 0}
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
kernel.loop @k() {buffers = [f32], sizes = 2, threads = 32, row_threads = 32} body(%r: i64, %c: i64) {
  %v = scalar.load(%c) {buffer = 0} : f32
  // CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: scalar.store: an offset is an i64, in elements
  scalar.store(%v, %v) {buffer = 0}
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
kernel.loop @k() {buffers = [f32], sizes = 2, threads = 32, row_threads = 32} body(%r: i64, %c: i64) {
  // CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: scalar.reduce: addf cannot reduce this type
  %v = scalar.reduce(%c) {combine = "addf"} : i64
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
kernel.loop @k() {buffers = [f32], sizes = 2, threads = 32, row_threads = 32} body(%r: i64, %c: i64) {
  // CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: scalar.check: the condition is an i1
  %v = scalar.check(%c, %c) {message = ""} : i64
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
kernel.loop @k() {buffers = [f32], sizes = 2, threads = 32, row_threads = 32} body(%r: i64, %c: i64) {
  %ok = arith.constant true
  // CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: scalar.check: the result has the value's type
  %v = scalar.check(%ok, %c) {message = ""} : i32
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
kernel.loop @k() {buffers = [f32], sizes = 2, threads = 32, row_threads = 32} body(%r: i64, %c: i64) {
  // CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: arith.trunci: Destination bit-width must be smaller
  %v = arith.trunci %c : i64 to i64
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
kernel.loop @k() {buffers = [f32], sizes = 2, threads = 32, row_threads = 32} body(%r: i64, %c: i64) {
  // CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: arith.addi: uses a value that is not defined before it
  %v = arith.addi %w, %c : i64
  %w = arith.addi %c, %c : i64
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
// CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: kernel.matmul: sums in 32 or 64 bits
kernel.matmul @k() {buffers = [], sizes = 4, dtype = f16, lhs_k_major = true, rhs_k_major = true} lhs() {
  scalar.yield()
} rhs() {
  scalar.yield()
} epilogue() {
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
// CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: kernel.gemm: arith.subf needs a reduction's outcome at every point
kernel.gemm @k() {buffers = [f16, f16, f32], sizes = 32, family = "sm90", a_k_major = true, b_k_major = true, tiled = [], tile_m = 128, tile_n = 64, stages = 2} epilogue(%b: i64, %r: i64, %c: i64, %sum: f32) {
  %v = scalar.reduce(%sum) {combine = "addf"} : f32
  %w = arith.subf %sum, %v : f32
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
// CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: kernel.gemm: needs two operands of one dtype
kernel.gemm @k() {buffers = [f16, bf16, f32], sizes = 32, family = "sm90", a_k_major = true, b_k_major = true, tiled = [], tile_m = 128, tile_n = 64, stages = 2} epilogue(%b: i64, %r: i64, %c: i64, %sum: f32) {
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
// CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: kernel.gemm: multiplies f16, bf16 or 8-bit floats
kernel.gemm @k() {buffers = [f32, f32, f32], sizes = 32, family = "sm90", a_k_major = true, b_k_major = true, tiled = [], tile_m = 128, tile_n = 64, stages = 2} epilogue(%b: i64, %r: i64, %c: i64, %sum: f32) {
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
// CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: kernel.gemm: 'tiled' lists buffers after the operands
kernel.gemm @k() {buffers = [f16, f16, f32], sizes = 32, family = "sm90", a_k_major = true, b_k_major = true, tiled = [1], tile_m = 128, tile_n = 64, stages = 2} epilogue(%b: i64, %r: i64, %c: i64, %sum: f32) {
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
// CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: kernel.gemm: lacks some buffers' strides
kernel.gemm @k() {buffers = [f16, f16, f32], sizes = 9, family = "sm90", a_k_major = true, b_k_major = true, tiled = [2], tile_m = 128, tile_n = 64, stages = 2} epilogue(%b: i64, %r: i64, %c: i64, %sum: f32) {
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
// CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: kernel.gemm: a consumer holds
kernel.gemm @k() {buffers = [f16, f16, f32], sizes = 32, family = "sm90", a_k_major = true, b_k_major = true, tiled = [], tile_m = 128, tile_n = 100, stages = 2} epilogue(%b: i64, %r: i64, %c: i64, %sum: f32) {
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
// CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: kernel.gemm: clusters have 2 blocks
kernel.gemm @k() {buffers = [f16, f16, f32], sizes = 32, family = "sm90", a_k_major = true, b_k_major = true, tiled = [], tile_m = 128, tile_n = 64, stages = 2, cluster_m = 64} epilogue(%b: i64, %r: i64, %c: i64, %sum: f32) {
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
// CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: kernel.gemm: needs 2 stages or more, and {{[0-9]+}} bytes must fit
kernel.gemm @k() {buffers = [f16, f16, f32], sizes = 32, family = "sm90", a_k_major = true, b_k_major = true, tiled = [], tile_m = 128, tile_n = 64, stages = 64} epilogue(%b: i64, %r: i64, %c: i64, %sum: f32) {
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
backend.graph @g() {buffers = 1} body() {
  // CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: backend.matmul: returns a !backend.descriptor
  %m = backend.matmul() {comp_type = "FLOAT"} : i64
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
backend.graph @g() {buffers = 1} body() {
  %t = backend.tensor() {unique_id = 0, data_type = "FLOAT", dimensions = [4], strides = [1], byte_alignment = 16} : !backend.descriptor
  // CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: backend.operation_matmul: 'desc' must be a backend.matmul
  %o = backend.operation_matmul(%t, %t, %t, %t) : !backend.descriptor
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
backend.graph @g() {buffers = 1} body() {
  // CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: backend.tensor: has 1 to 8 dimensions, each with a stride
  %t = backend.tensor() {unique_id = 0, data_type = "FLOAT", dimensions = [4], strides = [1, 1], byte_alignment = 16} : !backend.descriptor
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
backend.graph @g() {buffers = 1} body() {
  // CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: backend.tensor: a virtual tensor has no value
  %t = backend.tensor() {unique_id = 0, data_type = "FLOAT", dimensions = [4], strides = [1], byte_alignment = 16, is_virtual = true, value = 1.0} : !backend.descriptor
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
backend.graph @g() {buffers = 1} body() {
  // CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: backend.tensor: values are FLOAT
  %t = backend.tensor() {unique_id = 0, data_type = "HALF", dimensions = [4], strides = [1], byte_alignment = 16, value = 1.0} : !backend.descriptor
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
backend.graph @g() {buffers = 1} body() {
  // CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: scalar.yield: has no place in backend.graph
  scalar.yield()
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
// CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: backend.graph: unique ids must be unique
backend.graph @g() {buffers = 1} body() {
  %t = backend.tensor() {unique_id = 0, data_type = "FLOAT", dimensions = [4], strides = [1], byte_alignment = 16} : !backend.descriptor
  %u = backend.tensor() {unique_id = 0, data_type = "FLOAT", dimensions = [4], strides = [1], byte_alignment = 16} : !backend.descriptor
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
// CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: backend.graph: the tensors in memory must be numbered 0 to 0
backend.graph @g() {buffers = 1} body() {
  %t = backend.tensor() {unique_id = 1, data_type = "FLOAT", dimensions = [4], strides = [1], byte_alignment = 16} : !backend.descriptor
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
// CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: backend.graph: an erratum is two versions and a source
backend.graph @g() {buffers = 1, errata = [["9.1.0"]]} body() {
  %t = backend.tensor() {unique_id = 0, data_type = "FLOAT", dimensions = [4], strides = [1], byte_alignment = 16} : !backend.descriptor
}

// -----

cudnn.graph @main() {
  cudnn.return()
}
// CHECK: error: invalid: {{.*}}errors_callees.mlir:[[# @LINE + 1]]: backend.graph: has no operation
backend.graph @g() {buffers = 1} body() {
  %t = backend.tensor() {unique_id = 0, data_type = "FLOAT", dimensions = [4], strides = [1], byte_alignment = 16} : !backend.descriptor
}
