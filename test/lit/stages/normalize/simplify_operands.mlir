// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-simplify-operands)' | FileCheck %s

!v = tensor<8xf32>
!s = tensor<f32>
#each = affine_map<(i) -> (i)>

// CHECK-LABEL: @equal_inputs_merge_and_the_init_is_emptied
// CHECK: %[[EMPTY:.+]] = tensor.empty
// CHECK: ins(%arg0 : tensor<8xf32>) outs(%[[EMPTY]] :
func.func @equal_inputs_merge_and_the_init_is_emptied(%x: !v, %y: !v) -> !v {
  %r = linalg.mul ins(%x, %x : !v, !v) outs(%y : !v) -> !v
  return %r : !v
}

// CHECK-LABEL: @uniform_input_is_a_scalar
// CHECK: %[[TWO:.+]] = arith.constant 2.0{{.*}} : f32
// CHECK: arith.mulf %{{.+}}, %[[TWO]]
func.func @uniform_input_is_a_scalar(%x: !v) -> !v {
  %twos = arith.constant dense<2.0> : !v
  %r = linalg.mul ins(%x, %twos : !v, !v) outs(%x : !v) -> !v
  return %r : !v
}

// CHECK-LABEL: @uniform_init_is_a_fill
// CHECK: %[[FILL:.+]] = linalg.generic
// CHECK: ins(%arg0 : tensor<8xf32>) outs(%[[FILL]] :
func.func @uniform_init_is_a_fill(%x: !v) -> !s {
  %zero = arith.constant dense<0.0> : !s
  %r = linalg.reduce { arith.addf } ins(%x : !v) outs(%zero : !s) dimensions = [0]
  return %r : !s
}

// CHECK-LABEL: @dead_result
// CHECK-NOT: math.log
// CHECK: } -> tensor<8xf32>
func.func @dead_result(%x: !v) -> !v {
  %r:2 = linalg.generic {indexing_maps = [#each, #each, #each], iterator_types = ["parallel"]}
      ins(%x : !v) outs(%x, %x : !v, !v) {
  ^bb0(%a: f32, %b: f32, %c: f32):
    %exp = math.exp %a : f32
    %log = math.log %a : f32
    linalg.yield %exp, %log : f32, f32
  } -> (!v, !v)
  return %r#0 : !v
}

// CHECK-LABEL: @all_are_needed
// CHECK-NEXT: linalg.generic {{.*}} ins(%arg0, %arg1 : {{.*}}) outs(%arg2 :
func.func @all_are_needed(%x: !v, %y: !v, %start: !s) -> !s {
  %r = linalg.dot ins(%x, %y : !v, !v) outs(%start : !s) -> !s
  return %r : !s
}

// CHECK-LABEL: @slice_of_a_uniform_input
// CHECK: linalg.generic {{.*}} ins(%arg0 : tensor<8xf32>)
func.func @slice_of_a_uniform_input(%x: !v, %i: index) -> !v {
  %zeros = arith.constant dense<0.0> : tensor<64xf32>
  %part = tensor.extract_slice %zeros[%i] [8] [1] : tensor<64xf32> to !v
  %r = linalg.max ins(%x, %part : !v, !v) outs(%x : !v) -> !v
  return %r : !v
}

// CHECK-LABEL: @a_sum_of_no_elements_is_its_init
// CHECK-NOT: linalg.generic
// CHECK: return %arg1
func.func @a_sum_of_no_elements_is_its_init(%x: tensor<0xf32>, %start: !s) -> !s {
  %r = linalg.reduce { arith.addf } ins(%x : tensor<0xf32>) outs(%start : !s) dimensions = [0]
  return %r : !s
}
