// RUN: %steps 'builtin.module(linalg-generalize-named-ops,stage-generate-leaves)' | FileCheck %s
// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-emit-microkernels)' \
// RUN:   | FileCheck %s --check-prefix=UNPLANNED

!m = memref<96x96xf32>
module attributes {linfuse.target = {cpu = "x86-64-v3", features = "+avx2,+fma", threads = 2}} {
// The fill goes straight into the accumulators.
// CHECK-LABEL: @gemm
// CHECK-NOT: linalg.generic
// CHECK: scf.for {{.*}} iter_args
// CHECK: llvm.intr.fmuladd{{.*}} vector<8xf32>
// CHECK-NOT: linalg.generic
// UNPLANNED-COUNT-2: linalg.generic
// UNPLANNED-NOT: vector
func.func @gemm(%a: !m, %b: !m, %c: !m, %zero: f32) {
  linalg.fill ins(%zero : f32) outs(%c : !m)
  linalg.matmul ins(%a, %b : !m, !m) outs(%c : !m)
  return
}
}
