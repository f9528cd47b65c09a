// RUN: %steps 'builtin.module(step-merge-slices)' | FileCheck %s

// CHECK-LABEL: @twice
// CHECK-NEXT: tensor.extract_slice %arg0[7] [3] [4]
// CHECK-NEXT: return
func.func @twice(%x: tensor<40xf32>) -> tensor<3xf32> {
  %a = tensor.extract_slice %x[1] [10] [2] : tensor<40xf32> to tensor<10xf32>
  %b = tensor.extract_slice %a[3] [3] [2] : tensor<10xf32> to tensor<3xf32>
  return %b : tensor<3xf32>
}

// CHECK-LABEL: @dynamic_offset
// CHECK-COUNT-2: tensor.extract_slice
func.func @dynamic_offset(%x: tensor<40xf32>, %at: index) -> tensor<3xf32> {
  %a = tensor.extract_slice %x[%at] [10] [1] : tensor<40xf32> to tensor<10xf32>
  %b = tensor.extract_slice %a[3] [3] [1] : tensor<10xf32> to tensor<3xf32>
  return %b : tensor<3xf32>
}
