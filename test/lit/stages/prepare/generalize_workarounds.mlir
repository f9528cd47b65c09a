// RUN: %steps 'builtin.module(step-generalize)' | FileCheck %s

// The rules that keep an op from a wrong folder of upstream's.

// CHECK-LABEL: @only_a_map_that_divides
// CHECK: arith.floordivsi
// CHECK: affine.apply affine_map<(d0) -> (d0 * 3)>
func.func @only_a_map_that_divides(%i: index) -> (index, index) {
  %a = affine.apply affine_map<(i) -> (i floordiv 3)>(%i)
  %b = affine.apply affine_map<(i) -> (i * 3)>(%i)
  return %a, %b : index, index
}

// CHECK-LABEL: @only_a_cast_that_loses_bits
// CHECK: arith.trunci %{{.+}} : i64 to i8
// CHECK: arith.index_cast %arg1 : i8 to index
func.func @only_a_cast_that_loses_bits(%i: index, %n: i8) -> (i8, index) {
  %a = arith.index_cast %i : index to i8
  %b = arith.index_cast %n : i8 to index
  return %a, %b : i8, index
}

// CHECK-LABEL: @truncation_loses_its_flags
// CHECK: arith.trunci %arg0 : i32 to i8
func.func @truncation_loses_its_flags(%n: i32) -> i8 {
  %r = arith.trunci %n overflow<nsw> : i32 to i8
  return %r : i8
}

// CHECK-LABEL: @narrow_counter
// CHECK: scf.for {{.*}} : i64 {
// CHECK-NEXT: arith.trunci %{{.+}} : i64 to i8
func.func @narrow_counter(%n: i8, %m: memref<i8>) {
  scf.for %i = %n to %n step %n : i8 { memref.store %i, %m[] : memref<i8> }
  return
}

// CHECK-LABEL: @cases_are_numbered
// CHECK: scf.index_switch
// CHECK-NEXT: case 0 {
func.func @cases_are_numbered(%i: index, %m: memref<index>) {
  scf.index_switch %i
  case 5000000000 {
    memref.store %i, %m[] : memref<index>
    scf.yield
  }
  default { scf.yield }
  return
}

// CHECK-LABEL: @index_comparison
// CHECK: arith.cmpi ult, %arg0, %arg1
func.func @index_comparison(%i: index, %j: index) -> i1 {
  %r = index.cmp ult(%i, %j)
  return %r : i1
}

// CHECK-LABEL: @complex_ops_do_not_cancel
// CHECK: arith.addf
// CHECK: arith.subf
func.func @complex_ops_do_not_cancel(%a: complex<f32>, %b: complex<f32>) -> complex<f32> {
  %sum = complex.add %a, %b : complex<f32>
  %r = complex.sub %sum, %b : complex<f32>
  return %r : complex<f32>
}
