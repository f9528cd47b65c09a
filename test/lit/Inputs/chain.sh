# Prints a function that is a chain of $1 ops.
echo '!v = tensor<64xf32>'
echo 'func.func @chain(%v0: !v) -> !v {'
for i in $(seq "$1"); do
  echo "  %v$i = linalg.exp ins(%v$((i - 1)) : !v) outs(%v0 : !v) -> !v"
done
echo "  return %v$1 : !v"
echo '}'
