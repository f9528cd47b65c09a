// RUN: %steps 'builtin.module(step-legalize)' | FileCheck %s

// CHECK-LABEL: @bf16_computes_in_f32
// CHECK: %[[SUM:.+]] = arith.addf {{.*}} : f32
// CHECK: arith.truncf %[[SUM]] : f32 to bf16
// CHECK: arith.addf %arg1, %arg1 : f16
func.func @bf16_computes_in_f32(%b: bf16, %h: f16) -> (bf16, f16) {
  %0 = arith.addf %b, %b : bf16
  %1 = arith.addf %h, %h : f16
  return %0, %1 : bf16, f16
}

// CHECK-LABEL: @memory_holds_whole_bytes
// CHECK: %[[BYTE:.+]] = memref.load %{{.+}}[] : memref<i8>
// CHECK: arith.cmpi ne, %[[BYTE]]
// CHECK: memref.store {{.*}} : memref<i32>
// CHECK: memref.load %arg3[] : memref<i16>
func.func @memory_holds_whole_bytes(%b: memref<i1>, %odd: memref<i24>, %n: i24, %m: memref<i16>) {
  %0 = memref.load %b[] : memref<i1>
  memref.store %n, %odd[] : memref<i24>
  %1 = memref.load %m[] : memref<i16>
  return
}

// CHECK-LABEL: @dynamic_views
// CHECK: memref.reinterpret_cast {{.*}} to memref<?x?xf32>
// CHECK: memref.reinterpret_cast {{.*}} to memref<?xf32, strided
// CHECK: memref.reinterpret_cast {{.*}} to memref<?xf32>
func.func @dynamic_views(%m: memref<?xf32>, %n: index, %shape: memref<1xindex>,
                         %s: memref<?x?xf32, strided<[?, ?]>>) {
  %0 = memref.expand_shape %m [[0, 1]] output_shape [%n, %n] : memref<?xf32> into memref<?x?xf32>
  %1 = memref.collapse_shape %s [[0, 1]]
      : memref<?x?xf32, strided<[?, ?]>> into memref<?xf32, strided<[?]>>
  %2 = memref.reshape %m(%shape) : (memref<?xf32>, memref<1xindex>) -> memref<?xf32>
  return
}

// CHECK-LABEL: @static_views
// CHECK-NEXT: memref.expand_shape
// CHECK-NEXT: memref.collapse_shape
func.func @static_views(%m: memref<8xf32>) {
  %0 = memref.expand_shape %m [[0, 1]] output_shape [4, 2] : memref<8xf32> into memref<4x2xf32>
  %1 = memref.collapse_shape %0 [[0, 1]] : memref<4x2xf32> into memref<8xf32>
  return
}
