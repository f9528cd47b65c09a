// RUN: %opt %s -p 'builtin.module(linfuse-generic-to-category{remarks})' --verify-diagnostics \
// RUN:   | FileCheck %s

!m = tensor<8x8xf32>
#id = affine_map<(i, j) -> (i, j)>
#binary = {indexing_maps = [#id, #id, #id], iterator_types = ["parallel", "parallel"]}
#matmul = {indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
                            affine_map<(m, n, k) -> (m, n)>],
           iterator_types = ["parallel", "parallel", "reduction"]}

// CHECK-LABEL: @difference
//  CHECK-SAME: (%[[X:.*]]: tensor<8x8xf32>, %[[Y:.*]]: tensor<8x8xf32>)
//       CHECK: linalg.elementwise kind=#linalg.elementwise_kind<sub> ins(%[[X]], %[[Y]] :
func.func @difference(%x: !m, %y: !m) -> !m {
  %result = linalg.generic #binary ins(%x, %y : !m, !m) outs(%x : !m) {
  ^bb0(%a: f32, %b: f32, %old: f32):
    %difference = arith.subf %a, %b : f32
    linalg.yield %difference : f32
  } -> !m
  return %result : !m
}

// CHECK-LABEL: @reversed_difference
//  CHECK-SAME: (%[[X:.*]]: tensor<8x8xf32>, %[[Y:.*]]: tensor<8x8xf32>)
//       CHECK: linalg.elementwise kind=#linalg.elementwise_kind<sub> {my.tag} ins(%[[Y]], %[[X]] :
func.func @reversed_difference(%x: !m, %y: !m) -> !m {
  %result = linalg.generic #binary ins(%x, %y : !m, !m) outs(%x : !m) attrs = {my.tag} {
  ^bb0(%a: f32, %b: f32, %old: f32):
    %difference = arith.subf %b, %a : f32
    linalg.yield %difference : f32
  } -> !m
  return %result : !m
}

// CHECK-LABEL: @library_call
//       CHECK: library_call = "add"
func.func @library_call(%x: !m, %y: !m) -> !m {
  // expected-remark @below {{not converted: it stands for a library call}}
  %result = linalg.generic {indexing_maps = [#id, #id, #id], library_call = "add",
                            iterator_types = ["parallel", "parallel"]}
      ins(%x, %y : !m, !m) outs(%x : !m) {
  ^bb0(%a: f32, %b: f32, %old: f32):
    %sum = arith.addf %a, %b : f32
    linalg.yield %sum : f32
  } -> !m
  return %result : !m
}

// CHECK-LABEL: @reads_its_init
//   CHECK-NOT: linalg.elementwise
func.func @reads_its_init(%x: !m, %y: !m) -> !m {
  // expected-remark @below {{no linalg.elementwise has its body and maps}}
  %result = linalg.generic #binary ins(%x, %y : !m, !m) outs(%x : !m) {
  ^bb0(%a: f32, %b: f32, %old: f32):
    %difference = arith.subf %a, %old : f32
    linalg.yield %difference : f32
  } -> !m
  return %result : !m
}

// CHECK-LABEL: @product
//  CHECK-SAME: (%[[X:.*]]: tensor<8x8xf32>, %[[Y:.*]]: tensor<8x8xf32>)
//       CHECK: linalg.contract {{.*}} ins(%[[X]], %[[Y]] :
func.func @product(%x: !m, %y: !m) -> !m {
  %result = linalg.generic #matmul ins(%x, %y : !m, !m) outs(%x : !m) {
  ^bb0(%a: f32, %b: f32, %total: f32):
    %term = arith.mulf %a, %b : f32
    %sum = arith.addf %total, %term : f32
    linalg.yield %sum : f32
  } -> !m
  return %result : !m
}

// CHECK-LABEL: @only_resembles_a_product
//   CHECK-NOT: linalg.contract
func.func @only_resembles_a_product(%x: !m, %y: !m) -> !m {
  // expected-remark @below {{no linalg.contract has its body and maps}}
  %result = linalg.generic #matmul ins(%x, %y : !m, !m) outs(%x : !m) {
  ^bb0(%a: f32, %b: f32, %total: f32):
    %size = math.absf %a : f32
    %term = arith.mulf %size, %b : f32
    %sum = arith.addf %total, %term : f32
    linalg.yield %sum : f32
  } -> !m
  return %result : !m
}
