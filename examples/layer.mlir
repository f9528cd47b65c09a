// A dense layer with a bias and a ReLU, as a front end would write it.

!input = tensor<1x96x256xf32>
!rows = tensor<96x256xf32>
!output = tensor<96x128xf32>

func.func @main(%x: !input, %w: tensor<128x256xf32>, %b: tensor<128xf32>) -> !output {
  %rows = tensor.collapse_shape %x [[0, 1], [2]] : !input into !rows
  %columns = tensor.empty() : tensor<256x128xf32>
  %wt = linalg.transpose ins(%w : tensor<128x256xf32>) outs(%columns : tensor<256x128xf32>)
      permutation = [1, 0]
  %empty = tensor.empty() : !output
  %bias = linalg.broadcast ins(%b : tensor<128xf32>) outs(%empty : !output) dimensions = [0]
  %dense = linalg.matmul ins(%rows, %wt : !rows, tensor<256x128xf32>) outs(%bias : !output) -> !output
  %zeros = arith.constant dense<0.0> : !output
  %relu = linalg.max ins(%dense, %zeros : !output, !output) outs(%empty : !output) -> !output
  return %relu : !output
}
