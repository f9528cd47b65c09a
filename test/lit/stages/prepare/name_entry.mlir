// RUN: %steps 'builtin.module(step-name-entry)' | FileCheck %s

// CHECK: module attributes {linfuse.entry = "main"}
func.func @main() { return }

// -----

// CHECK: module attributes {linfuse.entry = "chosen"}
module attributes {linfuse.entry = "chosen"} {
  func.func @chosen() { return }
  func.func @main() { return }
}
