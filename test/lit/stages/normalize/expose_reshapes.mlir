// RUN: %steps 'builtin.module(step-expose-reshapes)' | FileCheck %s

// CHECK-LABEL: @known_sizes
// CHECK: %[[R:.+]] = tensor.expand_shape %arg0
// CHECK: return %[[R]]
func.func @known_sizes(%x: tensor<8xf32>, %shape: tensor<2xindex>) -> tensor<4x2xf32> {
  %r = tensor.reshape %x(%shape) : (tensor<8xf32>, tensor<2xindex>) -> tensor<4x2xf32>
  return %r : tensor<4x2xf32>
}

// CHECK-LABEL: @unknown_sizes
// CHECK: %[[R:.+]] = tensor.reshape
// CHECK: return %[[R]]
func.func @unknown_sizes(%x: tensor<8xf32>, %shape: tensor<2xindex>) -> tensor<?x?xf32> {
  %r = tensor.reshape %x(%shape) : (tensor<8xf32>, tensor<2xindex>) -> tensor<?x?xf32>
  return %r : tensor<?x?xf32>
}
