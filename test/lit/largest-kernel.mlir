// A chain of a hundred ops, which the shell writes, is cut into several kernels.
// RUN: (cat %s; for i in $(seq 100); do \
// RUN:   echo "%%v$i = linalg.exp ins(%%v$((i - 1)) : !v) outs(%%v0 : !v) -> !v"; \
// RUN: done; echo "return %%v100 : !v }") > %t
// RUN: %opt %t -p 'builtin.module(func.func(linfuse-tile-and-fuse{tile-sizes=8 remarks}))' \
// RUN:   -o /dev/null 2>&1 | FileCheck %s

// CHECK: remark: not fused: the kernel has as many ops as it may

!v = tensor<64xf32>
func.func @chain(%v0: !v) -> !v {
