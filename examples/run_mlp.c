/* Runs examples/mlp.mlir without Python:
 *
 *   linfuse export examples/mlp.mlir -o out/libmlp.so
 *   cc examples/run_mlp.c -Iout -Lout -lmlp -Wl,-rpath,'$ORIGIN' -o out/run_mlp
 *   out/run_mlp
 */

#include "mlp.h"

#include <stdio.h>

enum { ROWS = 256, INPUTS = 784, HIDDEN = 512, CLASSES = 10 };

static float x[ROWS][INPUTS], shares[ROWS][CLASSES];
static float w1[INPUTS][HIDDEN], b1[HIDDEN], w2[HIDDEN][CLASSES], b2[CLASSES];

int main(void) {
  /* These weights pass the first ten inputs on, so row i is of class i % 10. */
  for (int i = 0; i < CLASSES; ++i)
    w1[i][i] = w2[i][i] = 2;
  for (int row = 0; row < ROWS; ++row)
    x[row][row % CLASSES] = 1;

  mlp_t *mlp;
  int status = mlp_create(&mlp, /*threads=*/0);
  if (status == MLP_SUCCESS)
    status = mlp_run(mlp, *x, *w1, b1, *w2, b2, *shares);
  mlp_destroy(mlp);
  if (status != MLP_SUCCESS) {
    fprintf(stderr, "%s\n", mlp_error());
    return 1;
  }

  for (int row = 0; row < 3; ++row) {
    int best = 0;
    for (int i = 1; i < CLASSES; ++i)
      if (shares[row][i] > shares[row][best])
        best = i;
    printf("row %d: class %d, with %.4f\n", row, best, shares[row][best]);
  }
  return 0;
}
