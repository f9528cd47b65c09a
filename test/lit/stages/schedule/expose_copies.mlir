// RUN: %steps 'builtin.module(step-expose-copies)' | FileCheck %s

!large = tensor<100000xf32>
// CHECK-LABEL: @main
// CHECK: %[[COPY:.+]] = linalg.generic {{.*}} ins(%arg0 :
// CHECK: return %[[COPY]], %arg1
func.func @main(%large: !large, %small: tensor<8xf32>) -> (!large, tensor<8xf32>) {
  return %large, %small : !large, tensor<8xf32>
}
