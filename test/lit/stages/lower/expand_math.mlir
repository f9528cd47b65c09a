// RUN: %steps 'builtin.module(step-expand-math)' | FileCheck %s

module attributes {linfuse.target = {cpu = "x86-64-v3", features = "+avx2,+fma", threads = 2}} {
// CHECK-LABEL: func.func @routines
// CHECK: call @linfuse.math.exp.8xf32(%arg0)
// CHECK: vector.broadcast %arg1
// CHECK: call @linfuse.math.log.8xf32
// CHECK: arith.extf %arg2
// CHECK: call @linfuse.math.tanh.8xf32
// CHECK: call @linfuse.math.erf.8xf32
// CHECK: call @linfuse.math.sin.8xf32
// CHECK: call @linfuse.math.powf.8xf32
// CHECK: call @linfuse.math.powf.4xf64
// CHECK: call @linfuse.math.atan.8xf32
func.func @routines(%v: vector<8xf32>, %x: f32, %h: f16, %n: i32) -> f32 {
  %0 = math.exp %v : vector<8xf32>
  %1 = math.log %x : f32
  %2 = math.tanh %h : f16
  %3 = math.erf %x : f32
  %4 = math.sin %x : f32
  %5 = math.powf %x, %x : f32
  %6 = math.fpowi %x, %n : f32, i32
  %r = math.atan %x : f32
  return %r : f32
}
}

// -----

module attributes {linfuse.target = {cpu = "x86-64", features = "+sse2"}} {
// CHECK-LABEL: func.func @without_fma
// CHECK-NEXT: math.exp
func.func @without_fma(%x: f32) -> f32 {
  %r = math.exp %x : f32
  return %r : f32
}
}
