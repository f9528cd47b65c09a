/* Two exported models in one process, as a service would use and misuse them.
 * test_export.py has their programs. */

#define _DEFAULT_SOURCE
#include "divide.h"
#include "matmuls.h"

#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition)                                                       \
  ((condition) ? (void)0                                                       \
               : (printf("line %d: %s\n%s\n%s\n", __LINE__, #condition,        \
                         divide_error(), matmuls_error()),                     \
                  exit(1)))

enum { N = 192, CALLERS = 4 };

static divide_t *divide;
static matmuls_t *matmuls;
static float ones[N * N];

static int count_threads(void) {
  DIR *tasks = opendir("/proc/self/task");
  int count = -2; /* For . and .. */
  while (readdir(tasks))
    ++count;
  closedir(tasks);
  return count;
}

static void multiplies(matmuls_t *model, float value) {
  float *a = malloc(2 * sizeof ones), *product = a + N * N;
  for (int i = 0; i < N * N; ++i)
    a[i] = value;
  CHECK(!matmuls_run(model, a, N, N, ones, N, N, product, N * N, NULL));
  for (int i = 0; i < N * N; ++i)
    CHECK(product[i] == value * N * N);
  free(a);
}

/* The first caller divides by zero, and only it hears of that. */
static void *call(void *number) {
  int32_t own = (int32_t)(intptr_t)number, twelve = 12, quotient;
  for (int turn = 0; turn < 20; ++turn) {
    multiplies(matmuls, (float)own);
    int status = divide_run(divide, &twelve, 1, &own, 1, &quotient, 1, NULL);
    if (own == 0)
      CHECK(status == DIVIDE_FAULT && strstr(divide_error(), "divide.mlir:8"));
    else
      CHECK(status == DIVIDE_SUCCESS && quotient == 12 / own && !*divide_error());
    CHECK(!*matmuls_error());
  }
  return NULL;
}

static void check_threads(void) {
  matmuls_t *single;
  CHECK(!matmuls_create(&single, 0)); /* The export says that this means 1. */
  int before = count_threads();
  multiplies(single, 1);
  CHECK(count_threads() == before);
  multiplies(matmuls, 1);
  CHECK(count_threads() == before + 1);
  matmuls_destroy(single);

  pthread_t callers[CALLERS];
  for (intptr_t i = 0; i < CALLERS; ++i)
    CHECK(!pthread_create(&callers[i], NULL, call, (void *)i));
  for (int i = 0; i < CALLERS; ++i)
    pthread_join(callers[i], NULL);
}

static int divides(const int32_t *a, int64_t size, int32_t *result,
                   int64_t capacity, int64_t *shape) {
  static const int32_t twos[] = {2, 2, 2};
  return divide_run(divide, a, size, twos, 3, result, capacity, shape);
}

static void check_arguments(void) {
  int32_t a[] = {2, 4, 6, 0}, result[3] = {0};
  int64_t shape = 0;
  CHECK(divides(a, 3, NULL, 0, &shape) == DIVIDE_RESULT_TOO_LARGE);
  CHECK(shape == 3);
  CHECK(divides(a, 3, result, 2, NULL) == DIVIDE_RESULT_TOO_LARGE);
  CHECK(result[2] == 0 && strstr(divide_error(), "result0 has 3 elements"));
  CHECK(divides(a, 2, result, 3, NULL) == DIVIDE_FAULT);
  CHECK(divides(a, -1, result, 3, NULL) == DIVIDE_BAD_ARGUMENT);
  CHECK(divides(a, INT64_MAX, result, 3, NULL) == DIVIDE_BAD_ARGUMENT);
  CHECK(divides(a, 3, NULL, 3, NULL) == DIVIDE_BAD_ARGUMENT);
  CHECK(divides(NULL, 3, result, 3, NULL) == DIVIDE_BAD_ARGUMENT);
  CHECK(!strcmp(divide_error(), "arg0 is null"));
  CHECK(divide_run(NULL, a, 3, a, 3, result, 3, NULL) == DIVIDE_BAD_ARGUMENT);
  CHECK(!divide_run(divide, NULL, 0, NULL, 0, NULL, 0, &shape) && shape == 0);

  CHECK(!divides(a, 3, a + 1, 3, NULL)); /* A result may overlap an argument. */
  CHECK(a[1] == 1 && a[2] == 2 && a[3] == 3);

  divide_t *other = divide;
  CHECK(divide_create(&other, -1) == DIVIDE_BAD_ARGUMENT && !other);
  divide_destroy(other);
}

/* In a child, which also has none of the workers. */
static void check_memory(void) {
  int status = 1;
  if (fork() != 0) {
    CHECK(wait(&status) > 0 && status == 0);
    return;
  }
  int32_t *a = calloc(1 << 28, sizeof *a);
  struct rlimit limit = {(rlim_t)7 << 28, (rlim_t)7 << 28};
  CHECK(a && !setrlimit(RLIMIT_AS, &limit));
  status = divide_run(divide, a, 1 << 28, a, 1 << 28, a, 1 << 28, NULL);
  CHECK(status == DIVIDE_OUT_OF_MEMORY && strstr(divide_error(), "allocate"));
  multiplies(matmuls, 2);
  exit(0);
}

int main(void) {
  for (int i = 0; i < N * N; ++i)
    ones[i] = 1;
  CHECK(!divide_create(&divide, 2) && !matmuls_create(&matmuls, 2));
  check_threads();
  check_arguments();
  check_memory();
  divide_destroy(divide);
  matmuls_destroy(matmuls);
  puts("done");
  return 0;
}
