// RUN: %opt %s -p 'builtin.module(linfuse-forward-destinations)' | FileCheck %s
// RUN: %opt %s -p 'builtin.module(linfuse-forward-destinations)' --mlir-pass-statistics 2>&1 \
// RUN:   | FileCheck %s --check-prefix=STATISTICS
// STATISTICS: 2 forwarded

!m = memref<4xf32>
!whole = memref<8xf32>
!part = memref<4xf32, strided<[1], offset: ?>>

// CHECK-LABEL: @computed_in_the_target
//  CHECK-NEXT: %[[WHOLE:.*]] = memref.alloc() : memref<8xf32>
//  CHECK-NEXT: %[[PART:.*]] = memref.subview %[[WHOLE]]
//  CHECK-NEXT: linalg.exp ins(%arg0 : {{.*}} outs(%[[PART]] :
//  CHECK-NEXT: return
func.func @computed_in_the_target(%x: !m, %i: index) -> !whole {
  %tmp = memref.alloc() : !m
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  %whole = memref.alloc() : !whole
  %part = memref.subview %whole[%i] [4] [1] : !whole to !part
  memref.copy %tmp, %part : !m to !part
  return %whole : !whole
}

// CHECK-LABEL: @assert_guards_the_target
//       CHECK: memref.copy
func.func @assert_guards_the_target(%x: !m, %i: index, %fits: i1) -> !whole {
  %tmp = memref.alloc() : !m
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  cf.assert %fits, "out of bounds"
  %whole = memref.alloc() : !whole
  %part = memref.subview %whole[%i] [4] [1] : !whole to !part
  memref.copy %tmp, %part : !m to !part
  return %whole : !whole
}

// CHECK-LABEL: @argument_that_aliases_nothing
//  CHECK-NEXT: linalg.exp ins(%arg0 : {{.*}} outs(%arg1 :
//  CHECK-NEXT: return
func.func @argument_that_aliases_nothing(%x: !m, %out: !m {llvm.noalias}) {
  %tmp = memref.alloc() : !m
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  memref.copy %tmp, %out : !m to !m
  return
}

// CHECK-LABEL: @argument_that_may_alias
//       CHECK: memref.copy
func.func @argument_that_may_alias(%x: !m, %out: !m) {
  %tmp = memref.alloc() : !m
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  memref.copy %tmp, %out : !m to !m
  return
}

// CHECK-LABEL: @target_is_read_meanwhile
//       CHECK: memref.copy
func.func @target_is_read_meanwhile(%x: !m, %out: !m {llvm.noalias}) {
  %tmp = memref.alloc() : !m
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  linalg.add ins(%tmp, %out : !m, !m) outs(%tmp : !m)
  memref.copy %tmp, %out : !m to !m
  return
}

// CHECK-LABEL: @source_has_escaped
//       CHECK: memref.copy
func.func @source_has_escaped(%x: !m, %out: !m {llvm.noalias}, %table: memref<!m>) {
  %tmp = memref.alloc() : !m
  memref.store %tmp, %table[] : memref<!m>
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  memref.copy %tmp, %out : !m to !m
  return
}

// CHECK-LABEL: @memory_spaces_differ
//       CHECK: memref.copy
func.func @memory_spaces_differ(%x: !m, %out: !m {llvm.noalias}) {
  %tmp = memref.alloc() : memref<4xf32, 3>
  linalg.exp ins(%x : !m) outs(%tmp : memref<4xf32, 3>)
  memref.copy %tmp, %out : memref<4xf32, 3> to !m
  return
}
