/* A stand-in for an exported library of format 1, which `linfuse.load` has to keep reading. It has
 * the section, the functions and the frame of one, but not the runtime. The test defines MANIFEST
 * as the text of library-1.json, with the host's architecture.
 *
 * The program returns x * scale and the number of rows of x, and adds 1 to each of `counts`. */

#include <stdbool.h>
#include <stdint.h>

__attribute__((section(".linfuse"), used)) static const char manifest[sizeof MANIFEST - 1] = MANIFEST;

typedef struct {
  const float *x; /* A tensor is its address and all its sizes. */
  int64_t rows, columns;
  int32_t *counts; /* A memref also has its strides. */
  int64_t size, stride;
  float scale; /* A scalar starts a word. */
} Frame;

typedef struct {
  const Frame *frame;
  int64_t frame_words;
  int64_t *scalar_results;
  void *context;
  void *(*provide_result)(void *context, int64_t number, const int64_t *sizes);
  bool (*should_stop)(void *context);
} Client;

static int instance;

int scaled_create(void **model, int threads) {
  *model = &instance;
  return threads == 3 ? 0 : threads == 4 ? 4 : 3;
}

void scaled_destroy(void *model) { (void)model; }

const char *scaled_error(void) { return "it wants three threads"; }

const char *scaled_linfuse_call(void *model, const Client *client) {
  const Frame *in = client->frame;
  if (model != &instance || client->frame_words * 8 != sizeof *in)
    return "the call has changed";
  if (in->scale < 0 || (client->should_stop && client->should_stop(client->context)))
    return "the scale is negative";
  float *y = client->provide_result(client->context, 0, &in->rows);
  for (int64_t i = 0; i < in->rows * in->columns; ++i)
    y[i] = in->x[i] * in->scale;
  for (int64_t i = 0; i < in->size; ++i)
    ++in->counts[i * in->stride];
  client->scalar_results[0] = in->rows;
  return 0;
}
