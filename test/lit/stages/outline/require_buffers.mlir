// RUN: not %steps 'builtin.module(step-require-buffers)' 2>&1 | FileCheck %s

func.func @on_buffers(%x: memref<8xf32>) { return }

// -----

// CHECK: [[@LINE+1]]:1: func.func is still on tensors; the pipeline needs the stage 'bufferize'
func.func @on_tensors(%x: tensor<8xf32>) { return }
