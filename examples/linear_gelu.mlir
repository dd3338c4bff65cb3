// y = gelu(x @ w.T + b), for any number of rows.
cudnn.graph @main<rows {hint = 16384}>(
    %x: !cudnn.tensor<[rows, 768], bf16>,
    %w: !cudnn.tensor<[3072, 768], bf16>,
    %b: !cudnn.tensor<[1, 3072], bf16>
) {
  %wt = cudnn.permute(%w) {order = [1, 0]} : !cudnn.tensor<*, *>
  %h = cudnn.matmul(%x, %wt, bias = %b) : !cudnn.tensor<*, *>
  %y = cudnn.pointwise(%h) {mode = "gelu"} : !cudnn.tensor<*, *>
  cudnn.return(%y)
}
