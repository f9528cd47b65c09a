// RUN: %steps 'builtin.module(step-generalize-pads)' | FileCheck %s

// CHECK-LABEL: @padded
// CHECK: linalg.generic
// CHECK: scf.if
// CHECK-NEXT: tensor.extract %arg0
// CHECK: else
// CHECK-NEXT: scf.yield %arg1
func.func @padded(%x: tensor<8xf32>, %pad: f32) -> tensor<11xf32> {
  %r = tensor.pad %x low[1] high[2] { ^bb0(%i: index): tensor.yield %pad : f32 }
      : tensor<8xf32> to tensor<11xf32>
  return %r : tensor<11xf32>
}

// CHECK-LABEL: @encoded
// CHECK-NEXT: tensor.pad
func.func @encoded(%x: tensor<8xf32, "e">, %pad: f32) -> tensor<11xf32, "e"> {
  %r = tensor.pad %x low[1] high[2] { ^bb0(%i: index): tensor.yield %pad : f32 }
      : tensor<8xf32, "e"> to tensor<11xf32, "e">
  return %r : tensor<11xf32, "e">
}
