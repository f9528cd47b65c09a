// RUN: %steps 'builtin.module(step-simplify)' | FileCheck %s

// CHECK-LABEL: @shapes_become_static
// CHECK: tensor.extract_slice %arg0[0] [4] [1] : tensor<8xf32> to tensor<4xf32>
func.func @shapes_become_static(%x: tensor<8xf32>) -> tensor<?xf32> {
  %four = arith.constant 4 : index
  %any = tensor.cast %x : tensor<8xf32> to tensor<?xf32>
  %r = tensor.extract_slice %any[0] [%four] [1] : tensor<?xf32> to tensor<?xf32>
  return %r : tensor<?xf32>
}

// Upstream's pattern would round once where the program rounds twice.
// CHECK-LABEL: @a_wrong_pattern_is_left_out
// CHECK-NEXT: arith.sitofp %arg0 : i64 to f64
// CHECK-NEXT: arith.truncf
func.func @a_wrong_pattern_is_left_out(%n: i64) -> f32 {
  %wide = arith.sitofp %n : i64 to f64
  %r = arith.truncf %wide : f64 to f32
  return %r : f32
}
