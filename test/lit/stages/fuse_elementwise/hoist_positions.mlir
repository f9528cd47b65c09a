// RUN: %steps 'builtin.module(step-hoist-positions)' | FileCheck %s

!image = tensor<20x64xf32>
#trait = {indexing_maps = [affine_map<(y, x) -> (y, x)>], iterator_types = ["parallel", "parallel"]}

// CHECK-LABEL: @by_column
// CHECK: %[[AT:.*]] = linalg.generic {{.*}} tensor<64xindex>
// CHECK: arith.minui
// CHECK: linalg.generic {{.*}} ins(%[[AT]]
// CHECK-NOT: arith.minui
func.func @by_column(%image: !image, %init: !image, %last: index) -> !image {
  %r = linalg.generic #trait outs(%init : !image) {
  ^bb0(%old: f32):
    %y = linalg.index 0 : index
    %x = linalg.index 1 : index
    %square = arith.muli %x, %x : index
    %more = arith.addi %square, %x : index
    %at = arith.minui %more, %last : index
    %found = tensor.extract %image[%y, %at] : !image
    linalg.yield %found : f32
  } -> !image
  return %r : !image
}

// CHECK-LABEL: @by_both
// CHECK-NOT: xindex>
func.func @by_both(%image: !image, %init: !image, %last: index) -> !image {
  %r = linalg.generic #trait outs(%init : !image) {
  ^bb0(%old: f32):
    %y = linalg.index 0 : index
    %x = linalg.index 1 : index
    %product = arith.muli %x, %y : index
    %more = arith.addi %product, %x : index
    %at = arith.minui %more, %last : index
    %found = tensor.extract %image[%y, %at] : !image
    linalg.yield %found : f32
  } -> !image
  return %r : !image
}
