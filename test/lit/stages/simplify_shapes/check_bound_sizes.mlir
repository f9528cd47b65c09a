// RUN: not %steps 'builtin.module(step-check-bound-sizes)' 2>&1 | FileCheck %s

// Without bound constants, a check that always fails is for the call to report.
func.func @main() {
  %never = arith.constant false
  cf.assert %never, "unbound"
  return
}

// -----

// CHECK: the constants do not fit the program: {{.*}}: the sizes disagree
module attributes {linfuse.bound} {
  func.func @main() {
    %never = arith.constant false
    cf.assert %never, "the sizes disagree"
    return
  }
}
