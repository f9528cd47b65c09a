// RUN: %steps 'builtin.module(step-simplify-arithmetic)' | FileCheck %s

// CHECK-LABEL: @powers
// CHECK: %[[SQUARE:.+]] = arith.mulf %arg0, %arg0
// CHECK: arith.mulf %[[SQUARE]], %arg0
// CHECK: math.sqrt %arg0
// CHECK: arith.divf %{{.+}}, %arg0
// CHECK-NOT: math.powf
func.func @powers(%x: f32) -> (f32, f32, f32) {
  %three = arith.constant 3 : i32
  %half = arith.constant 0.5 : f32
  %minus_one = arith.constant -1.0 : f32
  %a = math.fpowi %x, %three : f32, i32
  %b = math.powf %x, %half : f32
  %c = math.powf %x, %minus_one : f32
  return %a, %b, %c : f32, f32, f32
}

// CHECK-LABEL: @exact_reciprocal
// CHECK: %[[QUARTER:.+]] = arith.constant 2.500000e-01
// CHECK: arith.mulf %arg0, %[[QUARTER]]
func.func @exact_reciprocal(%x: f32) -> f32 {
  %four = arith.constant 4.0 : f32
  %r = arith.divf %x, %four : f32
  return %r : f32
}

// CHECK-LABEL: @narrow_comparison
// CHECK: arith.cmpf olt, %arg0, %{{.+}} : f32
func.func @narrow_comparison(%x: f32) -> i1 {
  %half = arith.constant 0.5 : f64
  %wide = arith.extf %x : f32 to f64
  %r = arith.cmpf olt, %wide, %half : f64
  return %r : i1
}

// CHECK-LABEL: @narrow_integer_comparison
// CHECK: arith.cmpi slt, %arg0, %{{.+}} : i8
// CHECK: arith.cmpi {{.*}} : i64
func.func @narrow_integer_comparison(%x: i8) -> (i1, i1) {
  %within = arith.constant -127 : i64
  %beyond = arith.constant 128 : i64
  %wide = arith.extsi %x : i8 to i64
  %a = arith.cmpi slt, %wide, %within : i64
  %b = arith.cmpi slt, %wide, %beyond : i64
  return %a, %b : i1, i1
}

// CHECK-LABEL: @each_would_round_otherwise
// CHECK: math.powf
// CHECK: arith.divf
// CHECK: arith.cmpf {{.*}} : f64
func.func @each_would_round_otherwise(%x: f32) -> (f32, f32, i1) {
  %five = arith.constant 5.0 : f32
  %tenth = arith.constant 0.1 : f64
  %a = math.powf %x, %five : f32
  %b = arith.divf %x, %five : f32
  %wide = arith.extf %x : f32 to f64
  %c = arith.cmpf olt, %wide, %tenth : f64
  return %a, %b, %c : f32, f32, i1
}
