// Two dense layers with a ReLU between them, and a softmax over each row of the result.

!input = tensor<256x784xf32>
!hidden = tensor<256x512xf32>
!output = tensor<256x10xf32>

func.func @main(%x: !input, %w1: tensor<784x512xf32>, %b1: tensor<512xf32>,
                %w2: tensor<512x10xf32>, %b2: tensor<10xf32>) -> !output {
  %hidden = tensor.empty() : !hidden
  %zeros = arith.constant dense<0.0> : !hidden
  %bias1 = linalg.broadcast ins(%b1 : tensor<512xf32>) outs(%hidden : !hidden) dimensions = [0]
  %dense1 = linalg.matmul ins(%x, %w1 : !input, tensor<784x512xf32>)
      outs(%bias1 : !hidden) -> !hidden
  %relu = linalg.max ins(%dense1, %zeros : !hidden, !hidden) outs(%hidden : !hidden) -> !hidden

  %output = tensor.empty() : !output
  %bias2 = linalg.broadcast ins(%b2 : tensor<10xf32>) outs(%output : !output) dimensions = [0]
  %dense2 = linalg.matmul ins(%relu, %w2 : !hidden, tensor<512x10xf32>)
      outs(%bias2 : !output) -> !output
  %shares = linalg.softmax dimension(1) ins(%dense2 : !output) outs(%output : !output) -> !output
  return %shares : !output
}
