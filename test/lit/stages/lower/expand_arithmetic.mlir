// RUN: %steps 'builtin.module(step-expand-arithmetic)' | FileCheck %s

// CHECK-LABEL: @zeros_differ
// CHECK: arith.cmpf ogt, %arg0, %arg1
// CHECK: arith.cmpf ogt, %arg1, %arg0
// CHECK-NOT: arith.maximumf
func.func @zeros_differ(%x: f32, %y: f32) -> f32 {
  %r = arith.maximumf %x, %y : f32
  return %r : f32
}

// CHECK-LABEL: @against_another_constant
// CHECK: arith.minimumf
func.func @against_another_constant(%x: f32) -> f32 {
  %six = arith.constant 6.0 : f32
  %r = arith.minimumf %x, %six : f32
  return %r : f32
}

// CHECK-LABEL: @float8
// CHECK: arith.bitcast %arg0 {{.*}}i8
// CHECK-NOT: arith.extf {{.*}}f8E5M2
func.func @float8(%x: f8E5M2) -> f32 {
  %r = arith.extf %x : f8E5M2 to f32
  return %r : f32
}
