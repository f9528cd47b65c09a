// RUN: %opt %s -p 'builtin.module(linfuse-bufferize)' --split-input-file --verify-diagnostics

module attributes {linfuse.entry = "main"} {
  // expected-error @below {{argument 0 has 'linfuse.donated', so it has to be}}
  func.func @main(%x: tensor<4xf32> {linfuse.donated = 0}, %y: tensor<8xf32>) -> tensor<8xf32> {
    return %y : tensor<8xf32>
  }
}

// -----

func.func @unknown_op(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{op was not bufferized}}
  %y = math.exp %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func private @callee(tensor<4xf32>)

func.func @function_as_a_value() -> ((tensor<4xf32>) -> ()) {
  // expected-error @below {{can be bufferized only if it is called by name}}
  %callee = func.constant @callee : (tensor<4xf32>) -> ()
  return %callee : (tensor<4xf32>) -> ()
}
