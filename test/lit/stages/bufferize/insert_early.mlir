// RUN: %steps 'builtin.module(step-insert-early)' | FileCheck %s

!p = tensor<1xf32>
!w = tensor<33xf32>

// CHECK-LABEL: @long
// CHECK-NEXT: tensor.empty
// CHECK-NEXT: math.exp
// CHECK-NEXT: tensor.insert_slice {{.*}}[0] [1]
// CHECK-NEXT: math.log
// CHECK-NEXT: tensor.insert_slice {{.*}}[1] [1]
// CHECK-NEXT: tensor.insert_slice {{.*}}[2] [1]
func.func @long(%x: !p) -> !w {
  %a = math.exp %x : !p
  %b = math.log %x : !p
  %w0 = tensor.empty() : !w
  %w1 = tensor.insert_slice %a into %w0[0] [1] [1] : !p into !w
  %w2 = tensor.insert_slice %b into %w1[1] [1] [1] : !p into !w
  %w3 = tensor.insert_slice %a into %w2[2] [1] [1] : !p into !w
  %w4 = tensor.insert_slice %a into %w3[3] [1] [1] : !p into !w
  %w5 = tensor.insert_slice %a into %w4[4] [1] [1] : !p into !w
  %w6 = tensor.insert_slice %a into %w5[5] [1] [1] : !p into !w
  %w7 = tensor.insert_slice %a into %w6[6] [1] [1] : !p into !w
  %w8 = tensor.insert_slice %a into %w7[7] [1] [1] : !p into !w
  %w9 = tensor.insert_slice %a into %w8[8] [1] [1] : !p into !w
  %w10 = tensor.insert_slice %a into %w9[9] [1] [1] : !p into !w
  %w11 = tensor.insert_slice %a into %w10[10] [1] [1] : !p into !w
  %w12 = tensor.insert_slice %a into %w11[11] [1] [1] : !p into !w
  %w13 = tensor.insert_slice %a into %w12[12] [1] [1] : !p into !w
  %w14 = tensor.insert_slice %a into %w13[13] [1] [1] : !p into !w
  %w15 = tensor.insert_slice %a into %w14[14] [1] [1] : !p into !w
  %w16 = tensor.insert_slice %a into %w15[15] [1] [1] : !p into !w
  %w17 = tensor.insert_slice %a into %w16[16] [1] [1] : !p into !w
  %w18 = tensor.insert_slice %a into %w17[17] [1] [1] : !p into !w
  %w19 = tensor.insert_slice %a into %w18[18] [1] [1] : !p into !w
  %w20 = tensor.insert_slice %a into %w19[19] [1] [1] : !p into !w
  %w21 = tensor.insert_slice %a into %w20[20] [1] [1] : !p into !w
  %w22 = tensor.insert_slice %a into %w21[21] [1] [1] : !p into !w
  %w23 = tensor.insert_slice %a into %w22[22] [1] [1] : !p into !w
  %w24 = tensor.insert_slice %a into %w23[23] [1] [1] : !p into !w
  %w25 = tensor.insert_slice %a into %w24[24] [1] [1] : !p into !w
  %w26 = tensor.insert_slice %a into %w25[25] [1] [1] : !p into !w
  %w27 = tensor.insert_slice %a into %w26[26] [1] [1] : !p into !w
  %w28 = tensor.insert_slice %a into %w27[27] [1] [1] : !p into !w
  %w29 = tensor.insert_slice %a into %w28[28] [1] [1] : !p into !w
  %w30 = tensor.insert_slice %a into %w29[29] [1] [1] : !p into !w
  %w31 = tensor.insert_slice %a into %w30[30] [1] [1] : !p into !w
  %w32 = tensor.insert_slice %a into %w31[31] [1] [1] : !p into !w
  %w33 = tensor.insert_slice %a into %w32[32] [1] [1] : !p into !w
  return %w33 : !w
}

// CHECK-LABEL: @short
// CHECK-NEXT: math.exp
// CHECK-NEXT: math.log
func.func @short(%x: !p) -> !w {
  %a = math.exp %x : !p
  %b = math.log %x : !p
  %w0 = tensor.empty() : !w
  %w1 = tensor.insert_slice %a into %w0[0] [1] [1] : !p into !w
  %w2 = tensor.insert_slice %b into %w1[1] [1] [1] : !p into !w
  return %w2 : !w
}
