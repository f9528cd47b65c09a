// RUN: %steps 'builtin.module(step-unmark-decodes)' | FileCheck %s

#same = affine_map<(i) -> (i)>

// CHECK-LABEL: @left_over
// CHECK: linalg.generic {{.*}} attrs = {other}
func.func @left_over(%q: tensor<8xi8>, %w: tensor<8xf32>) -> tensor<8xf32> {
  %r = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel"]}
      ins(%q : tensor<8xi8>) outs(%w : tensor<8xf32>) attrs = {linfuse.inline, other} {
  ^bb0(%byte: i8, %out: f32):
    %wide = arith.sitofp %byte : i8 to f32
    linalg.yield %wide : f32
  } -> tensor<8xf32>
  return %r : tensor<8xf32>
}
