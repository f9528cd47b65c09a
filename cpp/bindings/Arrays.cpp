//===- Arrays.cpp - NumPy arrays for results ------------------------------===//
//
// Touching fresh pages can take longer than the kernel that fills them, so
// large results get a NumPy allocator that keeps freed blocks.
//
//===----------------------------------------------------------------------===//

#include "Arrays.h"

#include "Bindings.h"
#include "Pages.h"
#include "Timer.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <vector>

namespace nb = nanobind;
namespace runtime = linfuse::runtime;

static constexpr double kLargeBytes = 32 << 10;
static constexpr size_t kMaxKeptBytes = 256 << 20, kMaxKeptBlocks = 1024;
/// Large inputs start just after a page boundary. Half a page on, a store does
/// not look to the processor like the address of the next load.
static constexpr size_t kHeaderBytes = 2048;

static size_t &sizeOf(void *data) { return static_cast<size_t *>(data)[-1]; }
static void *pagesOf(void *data) {
  return static_cast<char *>(data) - kHeaderBytes;
}

namespace {
class FreedBlocks final : public runtime::Reserve {
public:
  FreedBlocks() { runtime::addReserve(*this); }

  /// Returns a block of about this size, or null.
  void *take(size_t bytes) {
    std::lock_guard<std::mutex> lock(mutex);
    auto fit = std::find_if(kept.rbegin(), kept.rend(), [&](Block &block) {
      size_t size = sizeOf(block.data);
      return bytes <= size && size - bytes <= bytes / 4;
    });
    return fit == kept.rend() ? nullptr : remove(std::next(fit).base());
  }

  void keep(void *data) {
    size_t most = std::min(kMaxKeptBytes, runtime::getMemoryLimit() / 8);
    std::unique_lock<std::mutex> lock(mutex);
    kept.push_back({data, runtime::getTicks()});
    keptBytes += sizeOf(data);
    while (keptBytes > most || kept.size() > kMaxKeptBlocks)
      std::free(pagesOf(remove(kept.begin())));
    lock.unlock();
    runtime::wakeTimer();
  }

  bool release(int64_t tick) override {
    std::unique_lock<std::mutex> lock(mutex, std::try_to_lock);
    while (lock && !kept.empty() && kept.front().freedAt < tick) {
      void *data = remove(kept.begin());
      runtime::discardPages(data, sizeOf(data)); // `std::free` may keep them.
      std::free(pagesOf(data));
    }
    return !lock || !kept.empty();
  }

private:
  struct Block {
    void *data;
    int64_t freedAt;
  };

  void *remove(std::vector<Block>::iterator position) {
    void *data = position->data;
    kept.erase(position);
    keptBytes -= sizeOf(data);
    return data;
  }

  std::vector<Block> kept; // Oldest first.
  size_t keptBytes = 0;
  std::mutex mutex;
};
} // namespace

static FreedBlocks *freed; // Never destroyed, since the timer outlives `main`.

static void *allocate(void *, size_t bytes) {
  if (void *data = freed->take(bytes))
    return data;
  void *pages = runtime::allocatePages(kHeaderBytes + bytes);
  if (!pages)
    return nullptr;
  void *data = static_cast<char *>(pages) + kHeaderBytes;
  sizeOf(data) = bytes;
  return data;
}

static void release(void *, void *data, size_t) {
  if (data)
    freed->keep(data);
}

static void *allocateZeros(void *, size_t count, size_t each) {
  void *data = allocate(nullptr, count * each);
  return data ? std::memset(data, 0, count * each) : nullptr;
}

static void *reallocate(void *, void *old, size_t bytes) {
  void *data = allocate(nullptr, bytes);
  if (data && old) {
    std::memcpy(data, old, std::min(bytes, sizeOf(old)));
    release(nullptr, old, 0);
  }
  return data;
}

static PyDataMem_Handler handler = {
    "linfuse", 1, {nullptr, allocate, allocateZeros, reallocate, release}};
static PyObject *handlerCapsule;

nb::object linfuse::python::makeArray(nb::handle dtype, int rank,
                                      const int64_t *sizes) {
  double bytes = PyDataType_ELSIZE(asDescr(dtype));
  for (int dim = 0; dim < rank; ++dim)
    bytes *= sizes[dim];
  nb::object usual;
  if (bytes >= kLargeBytes)
    usual = nb::steal(PyDataMem_SetHandler(handlerCapsule));
  nb::object array = nb::steal(
      PyArray_NewFromDescr(&PyArray_Type, asDescr(dtype.inc_ref()), rank, sizes,
                           nullptr, nullptr, 0, nullptr));
  if (!array)
    PyErr_Clear();
  if (usual)
    Py_XDECREF(PyDataMem_SetHandler(usual.ptr()));
  return array;
}

void linfuse::python::importNumPy() {
  if (PyArray_ImportNumPyAPI() < 0)
    throw nb::python_error();
  freed = new FreedBlocks;
  handlerCapsule = PyCapsule_New(&handler, "mem_handler", nullptr);
}
