// RUN: %steps 'builtin.module(step-insert-guards)' | FileCheck %s

!any = tensor<?xf32>
!v = tensor<8xf32>

// CHECK-LABEL: @division
// CHECK: cf.assert %{{.+}}, "integer division by zero"
// CHECK: cf.assert %{{.+}}, "integer division overflows"
// CHECK-NEXT: arith.divsi
func.func @division(%a: i32, %b: i32) -> i32 {
  %r = arith.divsi %a, %b : i32
  return %r : i32
}

// CHECK-LABEL: @access
// CHECK: cf.assert %{{.+}}, "the index of tensor.extract is out of range
// CHECK-NEXT: tensor.extract
func.func @access(%x: !v, %i: index) -> f32 {
  %r = tensor.extract %x[%i] : !v
  return %r : f32
}

// CHECK-LABEL: @masked_access
// CHECK: cf.assert %{{.+}}, "{{.*}}vector.maskedstore
// CHECK-NEXT: vector.maskedstore
func.func @masked_access(%m: memref<8xf32>, %i: index, %on: vector<4xi1>, %v: vector<4xf32>) {
  vector.maskedstore %m[%i], %on, %v : memref<8xf32>, vector<4xi1>, vector<4xf32>
  return
}

// CHECK-LABEL: @slice
// CHECK: cf.assert %{{.+}}, "the slice of tensor.extract_slice does not fit
func.func @slice(%x: !any) -> !v {
  %r = tensor.extract_slice %x[0] [8] [1] : !any to !v
  return %r : !v
}

// CHECK-LABEL: @shapes
// CHECK: cf.assert %{{.+}}, "the sizes of tensor.expand_shape do not multiply
// CHECK: cf.assert %{{.+}}, "tensor.reshape would change the number of elements
// CHECK: cf.assert %{{.+}}, "the operand of tensor.cast does not have the shape
// CHECK: cf.assert %{{.+}}, "tensor<?xf32> has no such dimension
// CHECK: cf.assert %{{.+}}, "tensor.empty is given a negative size
func.func @shapes(%x: !any, %n: index, %shape: tensor<1xindex>) {
  %0 = tensor.expand_shape %x [[0, 1]] output_shape [%n, 2] : !any into tensor<?x2xf32>
  %1 = tensor.reshape %x(%shape) : (!any, tensor<1xindex>) -> !any
  %2 = tensor.cast %x : !any to !v
  %3 = tensor.dim %x, %n : !any
  %4 = tensor.empty(%n) : !any
  return
}

// CHECK-LABEL: @copy_and_step
// CHECK: cf.assert %{{.+}}, "the sizes of the operands of memref.copy disagree
// CHECK: cf.assert %{{.+}}, "the step of scf.for is not positive
func.func @copy_and_step(%a: memref<?xf32>, %b: memref<?xf32>, %n: index) {
  memref.copy %a, %b : memref<?xf32> to memref<?xf32>
  scf.for %i = %n to %n step %n {}
  return
}

// CHECK-LABEL: @evident
// CHECK-NOT: cf.assert
func.func @evident(%x: !v, %n: index, %a: memref<8xf32>, %b: memref<8xf32>) {
  %zero = arith.constant 0 : index
  %two = arith.constant 2 : index
  %0 = arith.divsi %n, %two : index
  %1 = tensor.extract %x[%two] : !v
  %2 = tensor.extract_slice %x[2] [4] [1] : !v to tensor<4xf32>
  %3 = tensor.expand_shape %x [[0, 1]] output_shape [4, 2] : !v into tensor<4x2xf32>
  %4 = tensor.cast %x : !v to !any
  %5 = tensor.dim %x, %zero : !v
  %6 = tensor.empty() : !v
  memref.copy %a, %b : memref<8xf32> to memref<8xf32>
  scf.for %i = %n to %n step %two {}
  return
}
