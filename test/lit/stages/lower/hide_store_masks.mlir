// RUN: %steps 'builtin.module(step-hide-store-masks)' | FileCheck %s

module attributes {linfuse.target = {cpu = "x86-64-v4", features = "+avx512f"}} {
// CHECK-LABEL: @only_narrow_integers
// CHECK: llvm.inline_asm
// CHECK: %[[HIDDEN:.+]] = llvm.select
// CHECK: llvm.intr.masked.store %arg0, %arg2, %[[HIDDEN]]
// CHECK-NEXT: llvm.intr.masked.store %arg1, %arg2, %arg3
llvm.func @only_narrow_integers(%n: vector<8xi8>, %x: vector<8xf32>, %p: !llvm.ptr,
                                %on: vector<8xi1>) {
  llvm.intr.masked.store %n, %p, %on {alignment = 1 : i32}
      : vector<8xi8>, vector<8xi1> into !llvm.ptr
  llvm.intr.masked.store %x, %p, %on {alignment = 4 : i32}
      : vector<8xf32>, vector<8xi1> into !llvm.ptr
  llvm.return
}
}
