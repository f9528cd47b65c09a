// RUN: %steps 'builtin.module(linalg-generalize-named-ops,step-resolve-sizes)' | FileCheck %s

!any = tensor<?xf32>

// CHECK-LABEL: @check_moves_up_and_sizes_merge
// CHECK: cf.assert %{{.+}}, "equal"
// CHECK: linalg.generic
// CHECK-NOT: cf.assert
// CHECK: return %{{.+}}, %[[N:.+]], %[[N]] :
func.func @check_moves_up_and_sizes_merge(%x: !any, %y: !any) -> (!any, index, index) {
  %zero = arith.constant 0 : index
  %e = linalg.exp ins(%x : !any) outs(%x : !any) -> !any
  %n = tensor.dim %e, %zero : !any
  %m = tensor.dim %y, %zero : !any
  %equal = arith.cmpi eq, %n, %m : index
  cf.assert %equal, "equal"
  cf.assert %equal, "equal again"
  return %e, %n, %m : !any, index, index
}

// CHECK-LABEL: @check_of_data_stays
// CHECK: tensor.extract
// CHECK: cf.assert
func.func @check_of_data_stays(%x: tensor<i1>) {
  %holds = tensor.extract %x[] : tensor<i1>
  cf.assert %holds, "holds"
  return
}
