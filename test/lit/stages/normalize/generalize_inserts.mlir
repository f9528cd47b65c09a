// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-generalize-inserts)' | FileCheck %s

!v = tensor<8xf32>
!part = tensor<3xf32>

// CHECK-LABEL: @only_read
// CHECK-NOT: tensor.insert_slice
// CHECK: scf.if
// CHECK-NEXT: tensor.extract %arg1
// CHECK: else
// CHECK-NEXT: tensor.extract %arg0
func.func @only_read(%x: !v, %part: !part) -> !v {
  %whole = tensor.insert_slice %part into %x[2] [3] [1] : !part into !v
  %r = linalg.exp ins(%whole : !v) outs(%x : !v) -> !v
  return %r : !v
}

// CHECK-LABEL: @part_is_computed_in_its_branch
// CHECK: scf.if
// CHECK-NEXT: tensor.extract %arg1
// CHECK-NEXT: math.log
func.func @part_is_computed_in_its_branch(%x: !v, %part: !part) -> !v {
  %log = linalg.log ins(%part : !part) outs(%part : !part) -> !part
  %whole = tensor.insert_slice %log into %x[2] [3] [1] : !part into !v
  %r = linalg.exp ins(%whole : !v) outs(%x : !v) -> !v
  return %r : !v
}

// CHECK-LABEL: @returned
// CHECK-NEXT: tensor.insert_slice
func.func @returned(%x: !v, %part: !part) -> !v {
  %whole = tensor.insert_slice %part into %x[2] [3] [1] : !part into !v
  return %whole : !v
}
