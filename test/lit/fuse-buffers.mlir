// RUN: %opt %s -p 'builtin.module(func.func(linfuse-fuse-buffers{tile-sizes=16}))' | FileCheck %s

!m = memref<64xf32>
!tile = memref<8xf32, strided<[1], offset: ?>>
#id = affine_map<(i) -> (i)>

// CHECK-LABEL: @temporary_shrinks_in_forall
//   CHECK-NOT: {{memref.alloc|linalg.exp}}
//       CHECK: scf.forall
//       CHECK:   memref.alloc() : memref<8xf32>
//       CHECK:   linalg.exp
//       CHECK:   linalg.sqrt
func.func @temporary_shrinks_in_forall(%x: !m {llvm.noalias}, %y: !m {llvm.noalias}) {
  %tmp = memref.alloc() : !m
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  scf.forall (%i) = (0) to (64) step (8) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  memref.dealloc %tmp : !m
  return
}

// CHECK-LABEL: @temporary_shrinks_in_for
//   CHECK-NOT: {{memref.alloc|linalg.exp}}
//       CHECK: scf.for
//       CHECK:   memref.alloc() : memref<8xf32>
//       CHECK:   linalg.exp
//       CHECK:   linalg.sqrt
func.func @temporary_shrinks_in_for(%x: !m {llvm.noalias}, %y: !m {llvm.noalias}) {
  %tmp = memref.alloc() : !m
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  %c64 = arith.constant 64 : index
  scf.for %i = %c0 to %c64 step %c8 {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  memref.dealloc %tmp : !m
  return
}

// CHECK-LABEL: @temporary_shrinks_in_parallel
//   CHECK-NOT: {{memref.alloc|linalg.exp}}
//       CHECK: scf.parallel
//       CHECK:   memref.alloc() : memref<8xf32>
//       CHECK:   linalg.exp
//       CHECK:   linalg.sqrt
func.func @temporary_shrinks_in_parallel(%x: !m {llvm.noalias}, %y: !m {llvm.noalias}) {
  %tmp = memref.alloc() : !m
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  %c64 = arith.constant 64 : index
  scf.parallel (%i) = (%c0) to (%c64) step (%c8) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  memref.dealloc %tmp : !m
  return
}

// CHECK-LABEL: @chain_fuses_in_one_run
//   CHECK-NOT: linalg.
//       CHECK: scf.forall
//       CHECK:   linalg.log
//       CHECK:   linalg.exp
//       CHECK:   linalg.sqrt
func.func @chain_fuses_in_one_run(%x: !m {llvm.noalias}, %y: !m {llvm.noalias}) {
  %tmp = memref.alloc() : !m
  %first = memref.alloc() : !m
  linalg.log ins(%x : !m) outs(%first : !m)
  linalg.exp ins(%first : !m) outs(%tmp : !m)
  scf.forall (%i) = (0) to (64) step (8) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  return
}

// CHECK-LABEL: @untiled_program_is_tiled_first
//       CHECK: scf.forall (%{{.*}}) = (0) to (64) step (16)
//       CHECK:   memref.alloc() : memref<16xf32>
//       CHECK:   linalg.exp
//       CHECK:   linalg.sqrt
func.func @untiled_program_is_tiled_first(%x: !m {llvm.noalias}, %y: !m {llvm.noalias}) {
  %tmp = memref.alloc() : !m
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  linalg.sqrt ins(%tmp : !m) outs(%y : !m)
  return
}

// CHECK-LABEL: @visible_output_keeps_its_buffer
//  CHECK-SAME: (%{{[^,]*}}, %[[SEEN:[^:]*]]:
//   CHECK-NOT: linalg.exp
//       CHECK: scf.forall
//       CHECK:   %[[TILE:.*]] = memref.subview %[[SEEN]]
//  CHECK-NEXT:   linalg.exp {{.*}} outs(%[[TILE]] :
func.func @visible_output_keeps_its_buffer(
    %x: !m {llvm.noalias}, %tmp: !m {llvm.noalias}, %y: !m {llvm.noalias}) {
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  scf.forall (%i) = (0) to (64) step (8) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  return
}

// CHECK-LABEL: @original_stays_if_tiles_cover_part
//       CHECK: %[[WHOLE:.*]] = memref.alloc() : memref<64xf32>
//       CHECK: %[[PART:.*]] = memref.subview %[[WHOLE]]
//  CHECK-NEXT: linalg.exp {{.*}} outs(%[[PART]] :
//       CHECK: scf.forall (%{{.*}}) = (0) to (32)
//       CHECK:   %[[OWN:.*]] = memref.alloc() : memref<8xf32>
//       CHECK:   %[[WRITTEN:.*]] = memref.subview %[[OWN]]
//  CHECK-NEXT:   linalg.exp {{.*}} outs(%[[WRITTEN]] :
//       CHECK:   %[[READ:.*]] = memref.subview %[[OWN]]
//  CHECK-NEXT:   linalg.sqrt ins(%[[READ]] :
//       CHECK: memref.copy %[[WHOLE]]
func.func @original_stays_if_tiles_cover_part(
    %x: !m {llvm.noalias}, %y: !m {llvm.noalias}, %z: !m {llvm.noalias}) {
  %tmp = memref.alloc() : !m
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  scf.forall (%i) = (0) to (32) step (8) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  memref.copy %tmp, %z : !m to !m
  return
}

// CHECK-LABEL: @disjoint_write_is_passed
//   CHECK-NOT: linalg.exp
//       CHECK: linalg.fill
//       CHECK: linalg.exp
//       CHECK: linalg.sqrt
func.func @disjoint_write_is_passed(
    %both: memref<128xf32> {llvm.noalias}, %y: !m {llvm.noalias}, %value: f32) {
  %x = memref.subview %both[0] [64] [1] : memref<128xf32> to memref<64xf32, strided<[1]>>
  %rest = memref.subview %both[64] [64] [1]
      : memref<128xf32> to memref<64xf32, strided<[1], offset: 64>>
  %tmp = memref.alloc() : !m
  linalg.exp ins(%x : memref<64xf32, strided<[1]>>) outs(%tmp : !m)
  linalg.fill ins(%value : f32) outs(%rest : memref<64xf32, strided<[1], offset: 64>>)
  scf.forall (%i) = (0) to (64) step (8) {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    %to = memref.subview %y[%i] [8] [1] : !m to !tile
    linalg.sqrt ins(%from : !tile) outs(%to : !tile)
  }
  return
}

// CHECK-LABEL: @unread_temporary_goes
//  CHECK-NEXT: return
func.func @unread_temporary_goes(%x: !m {llvm.noalias}) {
  %tmp = memref.alloc() : !m
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  memref.dealloc %tmp : !m
  return
}

// CHECK-LABEL: @one_marked_argument_is_enough
//   CHECK-NOT: linalg.exp
//       CHECK: scf.forall
//       CHECK:   linalg.exp
func.func private @one_marked_argument_is_enough(%x: !m, %y: !m {llvm.noalias}) {
  %tmp = memref.alloc() : !m
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  linalg.sqrt ins(%tmp : !m) outs(%y : !m)
  return
}

// CHECK-LABEL: @attributes_are_carried_over
//       CHECK: scf.forall
//       CHECK:   memref.alloc() {alignment = 64 : i64, my.buffer} : memref<16xf32>
//       CHECK:   linalg.exp {my.producer}
//       CHECK:   linalg.sqrt {my.consumer}
func.func @attributes_are_carried_over(%x: !m, %y: !m {llvm.noalias}) {
  %tmp = memref.alloc() {alignment = 64, my.buffer} : !m
  linalg.exp {my.producer} ins(%x : !m) outs(%tmp : !m)
  linalg.sqrt {my.consumer} ins(%tmp : !m) outs(%y : !m)
  return
}

// CHECK-LABEL: @allocation_is_no_argument
//       CHECK: scf.forall
//       CHECK:   linalg.exp
func.func @allocation_is_no_argument(%x: !m) -> !m {
  %result = memref.alloc() : !m
  linalg.exp ins(%x : !m) outs(%result : !m)
  return %result : !m
}

// CHECK-LABEL: @buffer_outlives_the_reduction
//       CHECK: memref.alloc() : memref<64xf32>
//       CHECK: scf.parallel
//   CHECK-NOT:   memref.dealloc
//       CHECK:   scf.reduce
func.func @buffer_outlives_the_reduction(%x: !m, %start: f32) -> f32 {
  %tmp = memref.alloc() : !m
  linalg.exp ins(%x : !m) outs(%tmp : !m)
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  %c64 = arith.constant 64 : index
  %last = scf.parallel (%i) = (%c0) to (%c64) step (%c8) init (%start) -> f32 {
    %from = memref.subview %tmp[%i] [8] [1] : !m to !tile
    scf.reduce(%start : f32) {
    ^bb0(%left: f32, %right: f32):
      %first = memref.load %from[%c0] : !tile
      scf.reduce.return %first : f32
    }
  }
  return %last : f32
}

!column = memref<64x1xf32, strided<[2, 2], offset: 1>>

// CHECK-LABEL: @strided_view_drops_a_unit_size
//       CHECK: scf.forall
//       CHECK:   linalg.exp
func.func @strided_view_drops_a_unit_size(%x: memref<64x2x1xf32>) {
  %column = memref.subview %x[0, 1, 0] [64, 1, 1] [1, 1, 2] : memref<64x2x1xf32> to !column
  linalg.exp ins(%column : !column) outs(%column : !column)
  return
}
