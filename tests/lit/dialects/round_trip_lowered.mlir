// RUN: cudnn-opt %s --split-input-file -o %t
// RUN: filecheck %s --input-file %t
// RUN: cudnn-opt %t --split-input-file | diff %t -

// Every op of the lower levels prints as it was written, and parses again.

// CHECK: cudnn.graph @dispatches(%x: !cudnn.tensor<[8], f32, strides [1]>) {
cudnn.graph @dispatches(%x: !cudnn.tensor<[8], f32, strides [1]>) {
  // CHECK-NEXT: %y = dispatch.choice(%x) : !cudnn.tensor<[8], f32, strides [1]> alternative(%a: !cudnn.tensor<[8], f32, strides [1]>) {
  %y = dispatch.choice(%x) : !cudnn.tensor<[8], f32, strides [1]> alternative(%a: !cudnn.tensor<[8], f32, strides [1]>) {
    // CHECK-NEXT: %b = dispatch.region(%a) {engine = "loop", label = "exp", knobs = {{\[\[}}"unroll", 2]], refusals = ["why"]} : !cudnn.tensor<[8], f32, strides [1]> body(%c: !cudnn.tensor<[8], f32, strides [1]>) {
    %b = dispatch.region(%a) {engine = "loop", label = "exp", knobs = [["unroll", 2]], refusals = ["why"]} : !cudnn.tensor<[8], f32, strides [1]> body(%c: !cudnn.tensor<[8], f32, strides [1]>) {
      // CHECK-NEXT: %d = cudnn.pointwise(%c) {mode = "exp"} : !cudnn.tensor<[8], f32>
      %d = cudnn.pointwise(%c) {mode = "exp"} : !cudnn.tensor<[8], f32>
      // CHECK-NEXT: cudnn.return(%d)
      cudnn.return(%d)
    }
    // CHECK: %e = cudnn.output(%b) : !cudnn.tensor<[8], f32, strides [1]>
    %e = cudnn.output(%b) : !cudnn.tensor<[8], f32, strides [1]>
    // CHECK-NEXT: cudnn.return(%e)
    cudnn.return(%e)
    // CHECK-NEXT: } alternative(%f: !cudnn.tensor<[8], f32, strides [1]>) {
  } alternative(%f: !cudnn.tensor<[8], f32, strides [1]>) {
    // CHECK-NEXT: %g = dispatch.region(%f) {engine = "aten", label = "exp"} : !cudnn.tensor<[8], f32, strides [1]> body(%h: !cudnn.tensor<[8], f32, strides [1]>) {
    %g = dispatch.region(%f) {engine = "aten", label = "exp"} : !cudnn.tensor<[8], f32, strides [1]> body(%h: !cudnn.tensor<[8], f32, strides [1]>) {
      // CHECK-NEXT: %i = cudnn.pointwise(%h) {mode = "exp"} : !cudnn.tensor<[8], f32>
      %i = cudnn.pointwise(%h) {mode = "exp"} : !cudnn.tensor<[8], f32>
      // CHECK-NEXT: cudnn.return(%i)
      cudnn.return(%i)
    }
    // CHECK: %j = cudnn.output(%g) : !cudnn.tensor<[8], f32, strides [1]>
    %j = cudnn.output(%g) : !cudnn.tensor<[8], f32, strides [1]>
    // CHECK-NEXT: cudnn.return(%j)
    cudnn.return(%j)
  }
  // CHECK: %out = cudnn.output(%y) : !cudnn.tensor<[8], f32, strides [1]>
  %out = cudnn.output(%y) : !cudnn.tensor<[8], f32, strides [1]>
  // CHECK-NEXT: cudnn.return(%out)
  cudnn.return(%out)
}

// -----

// CHECK: cudnn.graph @kernels<n>(%x: !cudnn.tensor<[n], f32, strides [1]>) {
cudnn.graph @kernels<n>(%x: !cudnn.tensor<[n], f32, strides [1]>) {
  // CHECK-NEXT: %y = dispatch.call @loop(%x) {label = "sum", sizes = [1, n]} : !cudnn.tensor<[1], f32, strides [1]>
  %y = dispatch.call @loop(%x) {label = "sum", sizes = [1, n]} : !cudnn.tensor<[1], f32, strides [1]>
  // CHECK-NEXT: %out = cudnn.output(%y) : !cudnn.tensor<[1], f32, strides [1]>
  %out = cudnn.output(%y) : !cudnn.tensor<[1], f32, strides [1]>
  // CHECK-NEXT: cudnn.return(%out)
  cudnn.return(%out)
}
// CHECK: kernel.loop @loop() {buffers = [f32, f32], sizes = 2, lanes = 4, threads = 128, row_threads = 32, unroll = 2, resident = true} body(%row: i64, %column: i64) {
kernel.loop @loop() {buffers = [f32, f32], sizes = 2, lanes = 4, threads = 128, row_threads = 32, unroll = 2, resident = true} body(%row: i64, %column: i64) {
  // CHECK-NEXT: %n = scalar.size() {slot = 1} : i64
  %n = scalar.size() {slot = 1} : i64
  // CHECK-NEXT: %inside = arith.cmpi slt, %column, %n : i64
  %inside = arith.cmpi slt, %column, %n : i64
  // CHECK-NEXT: %at = scalar.check(%inside, %column) {message = "out of range"} : i64
  %at = scalar.check(%inside, %column) {message = "out of range"} : i64
  // CHECK-NEXT: %same = scalar.uniform(%at) : i64
  %same = scalar.uniform(%at) : i64
  // CHECK-NEXT: %v = scalar.load(%at) {buffer = 0, access = "vector"} : f32
  %v = scalar.load(%at) {buffer = 0, access = "vector"} : f32
  // CHECK-NEXT: %e = math.exp %v : f32
  %e = math.exp %v : f32
  // CHECK-NEXT: %sum = scalar.reduce(%e) {combine = "addf"} : f32
  %sum = scalar.reduce(%e) {combine = "addf"} : f32
  // CHECK-NEXT: scalar.store(%row, %sum) {buffer = 1, access = "uniform", combine = "atomic_add"}
  scalar.store(%row, %sum) {buffer = 1, access = "uniform", combine = "atomic_add"}
  // CHECK-NEXT: scalar.yield()
  scalar.yield()
}
// CHECK: kernel.matmul @matmul() {buffers = [f32, f32, f32], sizes = 4, dtype = f32, lhs_k_major = true, rhs_k_major = false} lhs(%b: i64, %i: i64, %k: i64) {
kernel.matmul @matmul() {buffers = [f32, f32, f32], sizes = 4, dtype = f32, lhs_k_major = true, rhs_k_major = false} lhs(%b: i64, %i: i64, %k: i64) {
  // CHECK-NEXT: %left = scalar.load(%k) {buffer = 0} : f32
  %left = scalar.load(%k) {buffer = 0} : f32
  // CHECK-NEXT: scalar.yield(%left)
  scalar.yield(%left)
  // CHECK-NEXT: } rhs(%c: i64, %j: i64, %l: i64) {
} rhs(%c: i64, %j: i64, %l: i64) {
  // CHECK-NEXT: %right = scalar.load(%l) {buffer = 1} : f32
  %right = scalar.load(%l) {buffer = 1} : f32
  // CHECK-NEXT: scalar.yield(%right)
  scalar.yield(%right)
  // CHECK-NEXT: } epilogue(%d: i64, %p: i64, %q: i64, %total: f32) {
} epilogue(%d: i64, %p: i64, %q: i64, %total: f32) {
  // CHECK-NEXT: scalar.store(%q, %total) {buffer = 2}
  scalar.store(%q, %total) {buffer = 2}
  // CHECK-NEXT: scalar.yield()
  scalar.yield()
}
// CHECK: kernel.gemm @gemm() {buffers = [f16, f16, f32], sizes = 32, family = "sm90", a_k_major = true, b_k_major = false, tiled = [2], tile_m = 128, tile_n = 64, stages = 2} epilogue(%batch: i64, %r: i64, %s: i64, %acc: f32) {
kernel.gemm @gemm() {buffers = [f16, f16, f32], sizes = 32, family = "sm90", a_k_major = true, b_k_major = false, tiled = [2], tile_m = 128, tile_n = 64, stages = 2} epilogue(%batch: i64, %r: i64, %s: i64, %acc: f32) {
  // CHECK-NEXT: scalar.yield(%acc)
  scalar.yield(%acc)
}

// -----

// CHECK: plan.program @plan<n>(%x: !cudnn.tensor<[n], f32, strides [1]>) attributes {arena = 4*n} {
plan.program @plan<n>(%x: !cudnn.tensor<[n], f32, strides [1]>) attributes {arena = 4*n} {
  // CHECK-NEXT: %out = plan.output() : !cudnn.tensor<[n], f32, strides [1]>
  %out = plan.output() : !cudnn.tensor<[n], f32, strides [1]>
  // CHECK-NEXT: %t = plan.temporary() {space = "arena", offset = 0} : !cudnn.tensor<[n], f32, strides [1]>
  %t = plan.temporary() {space = "arena", offset = 0} : !cudnn.tensor<[n], f32, strides [1]>
  // CHECK-NEXT: %v = plan.view(%x) {offset = 1} : !cudnn.tensor<[n - 1], f32, strides [1], align 4>
  %v = plan.view(%x) {offset = 1} : !cudnn.tensor<[n - 1], f32, strides [1], align 4>
  // CHECK-NEXT: plan.launch @call(%v, %t) {label = "first", writes = 1, sizes = [n]}
  plan.launch @call(%v, %t) {label = "first", writes = 1, sizes = [n]}
  // CHECK-NEXT: plan.step() body() {
  plan.step() body() {
    // CHECK-NEXT: plan.alternative() {scratch = 256} body() {
    plan.alternative() {scratch = 256} body() {
      // CHECK-NEXT: %s = plan.temporary() {space = "scratch", offset = 128} : !cudnn.tensor<[8], f32, strides [1]>
      %s = plan.temporary() {space = "scratch", offset = 128} : !cudnn.tensor<[8], f32, strides [1]>
      // CHECK-NEXT: plan.launch @call(%t, %s) {label = "second", writes = 1}
      plan.launch @call(%t, %s) {label = "second", writes = 1}
    }
    // CHECK: plan.alternative() body() {
    plan.alternative() body() {
      // CHECK-NEXT: plan.launch @graph(%t, %out) {label = "third", writes = 1}
      plan.launch @graph(%t, %out) {label = "third", writes = 1}
    }
  }
  // CHECK: cudnn.return(%out)
  cudnn.return(%out)
}
// CHECK: plan.aten @call() {buffers = 2, program = "{}"}
plan.aten @call() {buffers = 2, program = "{}"}
// CHECK-NEXT: backend.graph @graph() {buffers = 2, exact_f32 = true, errata = {{\[\[}}"9.1.0", "9.2.0", "source"]]} body() {
backend.graph @graph() {buffers = 2, exact_f32 = true, errata = [["9.1.0", "9.2.0", "source"]]} body() {
  // CHECK-NEXT: %a = backend.tensor() {unique_id = 0, data_type = "FLOAT", dimensions = [1, n, 8], strides = [8*n, 8, 1], byte_alignment = 16} : !backend.descriptor
  %a = backend.tensor() {unique_id = 0, data_type = "FLOAT", dimensions = [1, n, 8], strides = [8*n, 8, 1], byte_alignment = 16} : !backend.descriptor
  // CHECK-NEXT: %b = backend.tensor() {unique_id = 1, data_type = "FLOAT", dimensions = [1, 8, 8], strides = [64, 8, 1], byte_alignment = 16} : !backend.descriptor
  %b = backend.tensor() {unique_id = 1, data_type = "FLOAT", dimensions = [1, 8, 8], strides = [64, 8, 1], byte_alignment = 16} : !backend.descriptor
  // CHECK-NEXT: %c = backend.tensor() {unique_id = 2, data_type = "FLOAT", dimensions = [1, 8, 8], strides = [64, 8, 1], byte_alignment = 16, is_virtual = true} : !backend.descriptor
  %c = backend.tensor() {unique_id = 2, data_type = "FLOAT", dimensions = [1, 8, 8], strides = [64, 8, 1], byte_alignment = 16, is_virtual = true} : !backend.descriptor
  // CHECK-NEXT: %half = backend.tensor() {unique_id = 3, data_type = "FLOAT", dimensions = [1], strides = [1], byte_alignment = 16, value = 0.5} : !backend.descriptor
  %half = backend.tensor() {unique_id = 3, data_type = "FLOAT", dimensions = [1], strides = [1], byte_alignment = 16, value = 0.5} : !backend.descriptor
  // CHECK-NEXT: %matmul = backend.matmul() {comp_type = "FLOAT"} : !backend.descriptor
  %matmul = backend.matmul() {comp_type = "FLOAT"} : !backend.descriptor
  // CHECK-NEXT: %add = backend.pointwise() {mode = "ADD", math_prec = "FLOAT", nan_propagation = "PROPAGATE_NAN", axis = 1} : !backend.descriptor
  %add = backend.pointwise() {mode = "ADD", math_prec = "FLOAT", nan_propagation = "PROPAGATE_NAN", axis = 1} : !backend.descriptor
  // CHECK-NEXT: %max = backend.reduction() {operator = "MAX", comp_type = "FLOAT"} : !backend.descriptor
  %max = backend.reduction() {operator = "MAX", comp_type = "FLOAT"} : !backend.descriptor
  // CHECK-NEXT: %conv = backend.convolution() {comp_type = "FLOAT", conv_mode = "CROSS_CORRELATION", spatial_dims = 1, pre_paddings = [0], post_paddings = [1], dilations = [1], filter_strides = [2]} : !backend.descriptor
  %conv = backend.convolution() {comp_type = "FLOAT", conv_mode = "CROSS_CORRELATION", spatial_dims = 1, pre_paddings = [0], post_paddings = [1], dilations = [1], filter_strides = [2]} : !backend.descriptor
  // CHECK-NEXT: %pool = backend.resample() {mode = "MAXPOOL", comp_type = "FLOAT", nan_propagation = "PROPAGATE_NAN", padding_mode = "NEG_INF_PAD", spatial_dims = 1, window_dims = [2], pre_paddings = [0], post_paddings = [0], strides = [2]} : !backend.descriptor
  %pool = backend.resample() {mode = "MAXPOOL", comp_type = "FLOAT", nan_propagation = "PROPAGATE_NAN", padding_mode = "NEG_INF_PAD", spatial_dims = 1, window_dims = [2], pre_paddings = [0], post_paddings = [0], strides = [2]} : !backend.descriptor
  // CHECK-NEXT: %o1 = backend.operation_matmul(%matmul, %a, %a, %c) : !backend.descriptor
  %o1 = backend.operation_matmul(%matmul, %a, %a, %c) : !backend.descriptor
  // CHECK-NEXT: %o2 = backend.operation_pointwise(%add, %c, bdesc = %half, tdesc = %a, ydesc = %b) : !backend.descriptor
  %o2 = backend.operation_pointwise(%add, %c, bdesc = %half, tdesc = %a, ydesc = %b) : !backend.descriptor
  // CHECK-NEXT: %o3 = backend.operation_reduction(%max, %a, %b) : !backend.descriptor
  %o3 = backend.operation_reduction(%max, %a, %b) : !backend.descriptor
  // CHECK-NEXT: %o4 = backend.operation_convolution_forward(%conv, %a, %a, %b) {alpha = 1.0, beta = 0.0} : !backend.descriptor
  %o4 = backend.operation_convolution_forward(%conv, %a, %a, %b) {alpha = 1.0, beta = 0.0} : !backend.descriptor
  // CHECK-NEXT: %o5 = backend.operation_resample_fwd(%pool, %a, %b) {alpha = 1.0, beta = 0.0} : !backend.descriptor
  %o5 = backend.operation_resample_fwd(%pool, %a, %b) {alpha = 1.0, beta = 0.0} : !backend.descriptor
  // CHECK-NEXT: %rng = backend.rng() {distribution = "BERNOULLI", bernoulli_dist_probability = 0.5} : !backend.descriptor
  %rng = backend.rng() {distribution = "BERNOULLI", bernoulli_dist_probability = 0.5} : !backend.descriptor
  // CHECK-NEXT: %starts = backend.tensor() {unique_id = 4, data_type = "FLOAT", dimensions = [2], strides = [1], byte_alignment = 16, table = [0.5, 0.25]} : !backend.descriptor
  %starts = backend.tensor() {unique_id = 4, data_type = "FLOAT", dimensions = [2], strides = [1], byte_alignment = 16, table = [0.5, 0.25]} : !backend.descriptor
  // CHECK-NEXT: %scratch = backend.tensor(ragged_offset_desc = %starts) {unique_id = 5, data_type = "FLOAT", dimensions = [n], strides = [1], byte_alignment = 16, workspace = 4*n} : !backend.descriptor
  %scratch = backend.tensor(ragged_offset_desc = %starts) {unique_id = 5, data_type = "FLOAT", dimensions = [n], strides = [1], byte_alignment = 16, workspace = 4*n} : !backend.descriptor
  // CHECK-NEXT: %o6 = backend.operation_convolution_backward_data(%conv, %a, %a, %b) {alpha = 1.0, beta = 0.0} : !backend.descriptor
  %o6 = backend.operation_convolution_backward_data(%conv, %a, %a, %b) {alpha = 1.0, beta = 0.0} : !backend.descriptor
  // CHECK-NEXT: %o7 = backend.operation_convolution_backward_filter(%conv, %a, %a, %b) {alpha = 1.0, beta = 0.0} : !backend.descriptor
  %o7 = backend.operation_convolution_backward_filter(%conv, %a, %a, %b) {alpha = 1.0, beta = 0.0} : !backend.descriptor
  // CHECK-NEXT: %o8 = backend.operation_norm_forward(%a, %half, %b, scale_desc = %a, mean_desc = %c) {mode = "LAYER_NORM", phase = "TRAINING"} : !backend.descriptor
  %o8 = backend.operation_norm_forward(%a, %half, %b, scale_desc = %a, mean_desc = %c) {mode = "LAYER_NORM", phase = "TRAINING"} : !backend.descriptor
  // CHECK-NEXT: %o9 = backend.operation_norm_backward(%a, %a, %c, %b, dscale_desc = %c) {mode = "RMS_NORM"} : !backend.descriptor
  %o9 = backend.operation_norm_backward(%a, %a, %c, %b, dscale_desc = %c) {mode = "RMS_NORM"} : !backend.descriptor
  // CHECK-NEXT: %o10 = backend.operation_moe_grouped_matmul(%a, %a, %c, %b, token_index_desc = %c) {mode = "GATHER", math_prec = "FLOAT"} : !backend.descriptor
  %o10 = backend.operation_moe_grouped_matmul(%a, %a, %c, %b, token_index_desc = %c) {mode = "GATHER", math_prec = "FLOAT"} : !backend.descriptor
  // CHECK-NEXT: %o11 = backend.operation_sdpa_fwd(%a, %a, %a, %b, scaledesc = %half) : !backend.descriptor
  %o11 = backend.operation_sdpa_fwd(%a, %a, %a, %b, scaledesc = %half) : !backend.descriptor
  // CHECK-NEXT: %o12 = backend.operation_paged_cache_load(%a, %c, %c, %b) : !backend.descriptor
  %o12 = backend.operation_paged_cache_load(%a, %c, %c, %b) : !backend.descriptor
  // CHECK-NEXT: %o13 = backend.operation_reshape(%a, %scratch) : !backend.descriptor
  %o13 = backend.operation_reshape(%a, %scratch) : !backend.descriptor
  // CHECK-NEXT: %o14 = backend.operation_rng(%rng, %half, %half, %c) : !backend.descriptor
  %o14 = backend.operation_rng(%rng, %half, %half, %c) : !backend.descriptor
}
