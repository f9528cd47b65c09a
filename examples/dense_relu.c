// y = max(x @ w + bias, 0), for the recipe in docs/scripting.md.

#include <stdint.h>
#include <stdlib.h>

typedef struct {
  float *allocated, *aligned;
  int64_t offset, size, stride;
} Vector;

typedef struct {
  float *allocated, *aligned;
  int64_t offset, sizes[2], strides[2];
} Matrix;

static float at(const Matrix *m, int64_t i, int64_t j) {
  return m->aligned[m->offset + i * m->strides[0] + j * m->strides[1]];
}

void _mlir_ciface_dense_relu(Matrix *result, const Matrix *x, const Matrix *w,
                             const Vector *bias) {
  int64_t rows = x->sizes[0], columns = w->sizes[1];
  float *y = malloc(sizeof(float) * rows * columns);
  if (!y && rows && columns)
    abort();
  for (int64_t i = 0; i < rows; ++i)
    for (int64_t j = 0; j < columns; ++j) {
      float sum = bias->aligned[bias->offset + j * bias->stride];
      for (int64_t k = 0; k < x->sizes[1]; ++k)
        sum += at(x, i, k) * at(w, k, j);
      y[i * columns + j] = sum < 0 ? 0 : sum;
    }
  *result = (Matrix){y, y, 0, {rows, columns}, {columns, 1}};
}
