// RUN: sh %S/Inputs/chain.sh 100 \
// RUN:   | %opt -p 'builtin.module(func.func(linfuse-tile-and-fuse{tile-sizes=8 remarks}))' \
// RUN:     -o /dev/null 2>&1 | FileCheck %s

// CHECK: remark: not fused: the kernel has as many ops as it may
