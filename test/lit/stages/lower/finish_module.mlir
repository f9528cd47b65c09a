// RUN: %steps 'builtin.module(step-finish-module)' | FileCheck %s

module attributes {linfuse.target = {cpu = "x86-64-v3", features = "+avx2,+fma", threads = 2}} {
// CHECK: llvm.func @defined() attributes {target_cpu = "x86-64-v3", {{.*}}"+avx2", "+fma"
llvm.func @defined() { llvm.return }
// CHECK: llvm.func @declared(){{$}}
llvm.func @declared()
}
