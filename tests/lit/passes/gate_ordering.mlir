// RUN: cudnn-opt %s --split-input-file -p 'infer-shapes,gate' | filecheck %s

// CHECK-LABEL: @one_pass_serves_all(
// CHECK: cudnn.sort({{.*}}count = 2
// CHECK: %[[PLACES:\w+]], %{{\w+}}, %[[ENDS:\w+]], {{.*}} = cudnn.distribute({{.*}}bins = 16
// CHECK-NOT: cudnn.{{sort|histogram|scan}}
// CHECK-DAG: cudnn.reshape(%[[PLACES]])
// CHECK-DAG: cudnn.reshape(%[[ENDS]])
// CHECK-NOT: cudnn.{{sort|histogram|scan}}
cudnn.graph @one_pass_serves_all(%x: !cudnn.tensor<[8, 16], f32>) {
  %top, %expert = cudnn.sort(%x) {axis = 1, descending = true, count = 2} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  %flat = cudnn.reshape(%expert) {shape = [16]} : !cudnn.tensor<*, *>
  %sorted, %order = cudnn.sort(%flat) {axis = 0} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  %sizes = cudnn.histogram(%sorted) {axis = 0, bins = 16} : !cudnn.tensor<*, *>
  %ends = cudnn.scan(%sizes) {axis = 0, mode = "sum"} : !cudnn.tensor<*, *>
  %each, %inverse = cudnn.sort(%order) {axis = 0} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%order, %ends, %inverse)
}

// -----

// CHECK-LABEL: @other_bins_are_counted_anew(
// CHECK: cudnn.distribute({{.*}}bins = 256
// CHECK: cudnn.histogram({{.*}}bins = 100
cudnn.graph @other_bins_are_counted_anew(%x: !cudnn.tensor<[64], u8>) {
  %sorted, %order = cudnn.sort(%x) {axis = 0} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  %sizes = cudnn.histogram(%sorted) {axis = 0, bins = 100} : !cudnn.tensor<*, *>
  cudnn.return(%sizes)
}

// -----

// CHECK-LABEL: @any_length_takes_a_pass_for_each_byte<
// CHECK: cudnn.ordinal(
// CHECK-COUNT-2: cudnn.distribute({{.*}}bins = 256
// CHECK-NOT: cudnn.distribute
cudnn.graph @any_length_takes_a_pass_for_each_byte<n>(%x: !cudnn.tensor<[n], bf16>) {
  %sorted, %order = cudnn.sort(%x) {axis = 0} : !cudnn.tensor<*, *>, !cudnn.tensor<*, *>
  cudnn.return(%order)
}
