// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-absorb-reshapes,step-simplify)' | FileCheck %s

!m = tensor<1x4x6xf32>
!flat = tensor<24xf32>

// CHECK-LABEL: @consumer_takes_the_loops_of_its_producer
// CHECK: %[[EXP:.+]] = linalg.generic {{.*}} outs(%{{.+}} : tensor<4x6xf32>)
// CHECK: %[[LOG:.+]] = linalg.generic {{.*}} ins(%[[EXP]] : tensor<4x6xf32>)
// CHECK: tensor.collapse_shape %[[LOG]]
func.func @consumer_takes_the_loops_of_its_producer(%x: !m, %y: !flat) -> !flat {
  %exp = linalg.exp ins(%x : !m) outs(%x : !m) -> !m
  %flat = tensor.collapse_shape %exp [[0, 1, 2]] : !m into !flat
  %r = linalg.log ins(%flat : !flat) outs(%y : !flat) -> !flat
  return %r : !flat
}

// CHECK-LABEL: @a_window_cannot_be_split
// CHECK: %[[FLAT:.+]] = tensor.collapse_shape {{.*}} into tensor<24xf32>
// CHECK: linalg.generic {{.*}} ins(%[[FLAT]], %arg1 :
func.func @a_window_cannot_be_split(%x: !m, %w: tensor<3xf32>, %y: tensor<22xf32>)
    -> tensor<22xf32> {
  %exp = linalg.exp ins(%x : !m) outs(%x : !m) -> !m
  %flat = tensor.collapse_shape %exp [[0, 1, 2]] : !m into !flat
  %r = linalg.conv_1d ins(%flat, %w : !flat, tensor<3xf32>) outs(%y : tensor<22xf32>)
      -> tensor<22xf32>
  return %r : tensor<22xf32>
}
