// RUN: %steps 'builtin.module(step-squeeze-accesses)' | FileCheck %s

!row = tensor<1x8xf32>
!part = tensor<1x3xf32>

// CHECK-LABEL: @unit_dimensions
// CHECK: tensor.extract_slice %{{.+}}[2] [3] [1] : tensor<8xf32> to tensor<3xf32>
// CHECK: tensor.insert_slice %{{.+}}[4] [3] [1] : tensor<3xf32> into tensor<8xf32>
// CHECK: tensor.extract %{{.+}}[%arg1] : tensor<8xf32>
func.func @unit_dimensions(%x: !row, %i: index) -> (!row, f32) {
  %zero = arith.constant 0 : index
  %part = tensor.extract_slice %x[0, 2] [1, 3] [1, 1] : !row to !part
  %whole = tensor.insert_slice %part into %x[0, 4] [1, 3] [1, 1] : !part into !row
  %element = tensor.extract %x[%zero, %i] : !row
  return %whole, %element : !row, f32
}

// CHECK-LABEL: @none
// CHECK-NEXT: tensor.extract_slice %arg0[0, 2] [2, 3] [1, 1]
// CHECK-NEXT: tensor.extract %arg0
func.func @none(%x: tensor<4x8xf32>, %i: index) -> (tensor<2x3xf32>, f32) {
  %part = tensor.extract_slice %x[0, 2] [2, 3] [1, 1] : tensor<4x8xf32> to tensor<2x3xf32>
  %element = tensor.extract %x[%i, %i] : tensor<4x8xf32>
  return %part, %element : tensor<2x3xf32>, f32
}
