// RUN: %steps 'builtin.module(step-check-donated-shapes)' | FileCheck %s

// CHECK-LABEL: @main
//       CHECK: cf.assert %{{.+}}, "result 1 and the argument that is donated to it differ in dimension 0"
//   CHECK-NOT: cf.assert
func.func @main(%state: tensor<?x4xf32> {linfuse.donated = 1}, %x: tensor<?x4xf32>,
                %fixed: tensor<4xf32> {linfuse.donated = 2})
    -> (tensor<?x4xf32>, tensor<?x4xf32>, tensor<4xf32>) {
  return %state, %x, %fixed : tensor<?x4xf32>, tensor<?x4xf32>, tensor<4xf32>
}
