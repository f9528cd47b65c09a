// RUN: %opt %s -p 'builtin.module(transform-interpreter)' --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s

!m = tensor<64x64xf32>
!op = !transform.any_op
!size = !transform.param<i64>

// CHECK-LABEL: @two_levels
//       CHECK: scf.forall {{.*}} = (0, 0) to (64, 64) step (32, 16)
//       CHECK:   scf.forall {{.*}} = (0) to (32) step (4)
//       CHECK:     linalg.fill {inner_producer, outer_producer} {{.*}} -> tensor<4x16xf32>
//       CHECK:     linalg.matmul {followed, inner_producer, outer_producer} {{.*}} -> tensor<4x16xf32>
//       CHECK:     linalg.exp {tile} {{.*}} -> tensor<4x16xf32>
//       CHECK:   } {inner_loop}
//       CHECK: } {outer_loop}
//       CHECK: linalg.sqrt {{.*}} -> tensor<64x64xf32>
module attributes {transform.with_named_sequence} {
  func.func @two_levels(%a: !m, %b: !m, %zero: f32) -> !m {
    %empty = tensor.empty() : !m
    %zeros = linalg.fill ins(%zero : f32) outs(%empty : !m) -> !m
    %product = linalg.matmul ins(%a, %b : !m, !m) outs(%zeros : !m) -> !m
    %exp = linalg.exp ins(%product : !m) outs(%empty : !m) -> !m
    %roots = linalg.sqrt ins(%exp : !m) outs(%empty : !m) -> !m
    return %roots : !m
  }

  transform.named_sequence @__transform_main(%root: !op) {
    %matmul = transform.structured.match ops{["linalg.matmul"]} in %root : (!op) -> !op
    %exp = transform.structured.match ops{["linalg.exp"]} in %root : (!op) -> !op
    %rows = transform.param.constant 32 : i64 -> !size
    %block, %outer, %first = transform.linfuse.tile_and_fuse %exp tile_sizes [%rows, 16]
        : (!op, !size) -> (!op, !op, !op)
    %tile, %inner, %second = transform.linfuse.tile_and_fuse %block tile_sizes [4]
        : (!op) -> (!op, !op, !op)
    transform.annotate %tile "tile" : !op
    transform.annotate %outer "outer_loop" : !op
    transform.annotate %inner "inner_loop" : !op
    transform.annotate %first "outer_producer" : !op
    transform.annotate %second "inner_producer" : !op
    transform.annotate %matmul "followed" : !op
    transform.yield
  }
}

// -----

!m = tensor<64x64xf32>
!op = !transform.any_op
!size = !transform.param<i64>

// CHECK-LABEL: @a_size_for_each_target
//       CHECK: scf.forall {{.*}} step (8)
//       CHECK:   scf.for {{.*}} {
//       CHECK:     linalg.matmul {tile} {{.*}} tensor<8x4xf32>
//       CHECK: scf.forall {{.*}} step (16)
//       CHECK:   scf.for {{.*}} {
//       CHECK:     linalg.matmul {tile} {{.*}} tensor<16x4xf32>
module attributes {transform.with_named_sequence} {
  func.func @a_size_for_each_target(%a: !m, %b: !m) -> !m {
    %once = linalg.matmul ins(%a, %b : !m, !m) outs(%a : !m) -> !m
    %twice = linalg.matmul ins(%once, %b : !m, !m) outs(%a : !m) -> !m
    return %twice : !m
  }

  transform.named_sequence @__transform_main(%root: !op) {
    %both = transform.structured.match ops{["linalg.matmul"]} in %root : (!op) -> !op
    %few = transform.param.constant 8 : i64 -> !size
    %many = transform.param.constant 16 : i64 -> !size
    %rows = transform.merge_handles %few, %many : !size
    %tiles = transform.linfuse.tile_and_fuse %both tile_sizes [%rows, 0, 4] : (!op, !size) -> !op
    transform.annotate %tiles "tile" : !op
    transform.yield
  }
}

// -----

!v = tensor<64xf32>
!m = memref<64xf32>
!op = !transform.any_op

// CHECK-LABEL: @handle_follows_into_a_body
//       CHECK: scf.forall {{.*}} step (8)
//       CHECK:   linalg.generic {{.*}} attrs = {followed, followed_by_value}
// CHECK-LABEL: @handle_follows_on_buffers
//       CHECK: scf.forall {{.*}} step (16)
//       CHECK:   linalg.log {followed}
module attributes {transform.with_named_sequence} {
  func.func @handle_follows_into_a_body(%x: !v) -> !v {
    %exp = linalg.exp ins(%x : !v) outs(%x : !v) -> !v
    %roots = linalg.sqrt ins(%exp : !v) outs(%x : !v) -> !v
    return %roots : !v
  }

  func.func @handle_follows_on_buffers(%x: !m, %y: !m {llvm.noalias}) {
    %tmp = memref.alloc() : !m
    linalg.log ins(%x : !m) outs(%tmp : !m)
    linalg.abs ins(%tmp : !m) outs(%y : !m)
    return
  }

  transform.named_sequence @__transform_main(%root: !op) {
    %exp = transform.structured.match ops{["linalg.exp"]} in %root : (!op) -> !op
    %log = transform.structured.match ops{["linalg.log"]} in %root : (!op) -> !op
    %sqrt = transform.structured.match ops{["linalg.sqrt"]} in %root : (!op) -> !op
    %roots = transform.get_result %sqrt[0] : (!op) -> !transform.any_value
    %0 = transform.linfuse.fuse_elementwise %root : (!op) -> !op
    %1 = transform.linfuse.tile_and_fuse %exp tile_sizes [8] : (!op) -> !op
    %2 = transform.linfuse.fuse_buffers %root tile_sizes [16] : (!op) -> !op
    transform.annotate %1 "followed" : !op
    transform.annotate %log "followed" : !op
    %owner = transform.get_defining_op %roots : (!transform.any_value) -> !op
    transform.annotate %owner "followed_by_value" : !op
    transform.yield
  }
}

// -----

!op = !transform.any_op

module attributes {transform.with_named_sequence} {
  func.func @unfit(%x: memref<8xf32>) {
    linalg.exp ins(%x : memref<8xf32>) outs(%x : memref<8xf32>)
    return
  }

  transform.named_sequence @__transform_main(%root: !op) {
    %exp = transform.structured.match ops{["linalg.exp"]} in %root : (!op) -> !op
    // expected-error @below {{the target cannot be tiled, since it is no Linalg op on tensors}}
    %tile = transform.linfuse.tile_and_fuse %exp tile_sizes [4] : (!op) -> !op
    transform.yield
  }
}

// -----

!op = !transform.any_op

module attributes {transform.with_named_sequence} {
  func.func @unfit(%x: tensor<8xf32>) {
    linalg.exp ins(%x : tensor<8xf32>) outs(%x : tensor<8xf32>) -> tensor<8xf32>
    return
  }

  transform.named_sequence @__transform_main(%root: !op) {
    %exp = transform.structured.match ops{["linalg.exp"]} in %root : (!op) -> !op
    // expected-error @below {{the target has fewer loops than there are tile sizes}}
    %tile = transform.linfuse.tile_and_fuse %exp tile_sizes [4, 4] : (!op) -> !op
    transform.yield
  }
}

// -----

!op = !transform.any_op

module attributes {transform.with_named_sequence} {
  func.func @unfit(%x: tensor<8xf32>) {
    linalg.exp ins(%x : tensor<8xf32>) outs(%x : tensor<8xf32>) -> tensor<8xf32>
    return
  }

  transform.named_sequence @__transform_main(%root: !op) {
    %exp = transform.structured.match ops{["linalg.exp"]} in %root : (!op) -> !op
    // expected-error @below {{tile sizes go from 0}}
    %tile = transform.linfuse.tile_and_fuse %exp tile_sizes [-4] : (!op) -> !op
    transform.yield
  }
}

// -----

!op = !transform.any_op

module attributes {transform.with_named_sequence} {
  func.func @unfit(%x: tensor<8xf32>) {
    linalg.exp ins(%x : tensor<8xf32>) outs(%x : tensor<8xf32>) -> tensor<8xf32>
    return
  }

  transform.named_sequence @__transform_main(%root: !op) {
    %exp = transform.structured.match ops{["linalg.exp"]} in %root : (!op) -> !op
    // expected-error @below {{has one result, or three}}
    %tile, %loop = transform.linfuse.tile_and_fuse %exp : (!op) -> (!op, !op)
    transform.yield
  }
}
