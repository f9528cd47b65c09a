// RUN: %steps 'builtin.module(step-cut-long-blocks)' | FileCheck %s

// CHECK-LABEL: @long
// CHECK-COUNT-16: scf.if
// CHECK: cf.br ^bb1
// CHECK-NEXT: ^bb1:
// CHECK-NEXT: scf.if
// CHECK: return
func.func @long(%c: i1) {
  scf.if %c { vector.print %c : i1 }
  scf.if %c { vector.print %c : i1 }
  scf.if %c { vector.print %c : i1 }
  scf.if %c { vector.print %c : i1 }
  scf.if %c { vector.print %c : i1 }
  scf.if %c { vector.print %c : i1 }
  scf.if %c { vector.print %c : i1 }
  scf.if %c { vector.print %c : i1 }
  scf.if %c { vector.print %c : i1 }
  scf.if %c { vector.print %c : i1 }
  scf.if %c { vector.print %c : i1 }
  scf.if %c { vector.print %c : i1 }
  scf.if %c { vector.print %c : i1 }
  scf.if %c { vector.print %c : i1 }
  scf.if %c { vector.print %c : i1 }
  scf.if %c { vector.print %c : i1 }
  scf.if %c { vector.print %c : i1 }
  return
}

// CHECK-LABEL: @short
// CHECK-NOT: cf.br
func.func @short(%c: i1) {
  scf.if %c { vector.print %c : i1 }
  return
}
