// RUN: %steps 'builtin.module(step-note-buffers)' | FileCheck %s

// CHECK: module attributes {linfuse.bufferized}
module {}
