//===- Function.cpp - Calls compiled code with NumPy arrays ---------------===//
//
// This takes arguments that are exactly right, and declines all others. Python
// then converts them, or says what is wrong.
//
//===----------------------------------------------------------------------===//

#define NO_IMPORT_ARRAY
#include "Arrays.h"

#include "Bindings.h"
#include "Gil.h"
#include "NarrowFloats.h"
#include "Overlaps.h"
#include "Pool.h"
#include "Runtime.h"
#include "Timer.h"
#include "library/Client.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVector.h"

#include <nanobind/stl/string.h>

#include <pthread.h>
#include <vector>

namespace nb = nanobind;
using namespace linfuse;
using namespace linfuse::python;
using overlaps::Span;

/// The thread on which Python runs signal handlers.
static pthread_t mainThread;

static int noteMainThread(void * = nullptr) {
  mainThread = pthread_self();
  return 0;
}

namespace {
using Frame = llvm::SmallVector<int64_t, 64>;

/// A parameter or a result, read from its Python description.
struct Slot {
  explicit Slot(nb::handle slot) : dtype(slot.attr("dtype")) {
    for (nb::handle size : slot.attr("shape"))
      shape.push_back(size.is_none() ? -1 : nb::cast<int64_t>(size));
    auto kind = nb::cast<std::string>(slot.attr("kind"));
    isScalar = kind == "scalar";
    isBuffer = kind == "memref";
    isStrided = !slot.attr("strides").is_none();
    nb::try_cast(slot.attr("donated_to"), donatedTo);
    isWritten = nb::cast<bool>(slot.attr("is_written")) || donatedTo >= 0;
    isStatic = llvm::all_of(shape, [](int64_t size) { return size >= 0; });
  }

  size_t getBytes() const { return PyDataType_ELSIZE(asDescr(dtype)); }
  size_t getWords() const { return (getBytes() + 7) / 8; }

  bool fits(PyArrayObject *array) const {
    PyArray_Descr *found = PyArray_DESCR(array);
    if (PyArray_NDIM(array) != int(shape.size()) || !PyArray_ISALIGNED(array) ||
        (found != asDescr(dtype) && !PyArray_EquivTypes(found, asDescr(dtype))))
      return false;
    for (auto [dim, size] : llvm::enumerate(shape))
      if (size >= 0 && size != PyArray_DIM(array, dim))
        return false;
    return !isWritten || PyArray_ISWRITEABLE(array);
  }

  nb::object dtype;
  std::vector<int64_t> shape; // Negative where dynamic.
  bool isScalar, isBuffer, isStrided, isWritten, isStatic;
  int donatedTo = -1;     // Of a parameter: the result that it becomes.
  bool isDonated = false; // Of a result.
};

template <typename T>
bool append(Frame &frame, T value) {
  std::memcpy(&frame.emplace_back(0), &value, sizeof value);
  return true;
}

bool appendNumber(Frame &frame, const Slot &slot, PyObject *number) {
  int type = asDescr(slot.dtype)->type_num;
  if (PyFloat_CheckExact(number) && type == NPY_DOUBLE)
    return append(frame, PyFloat_AS_DOUBLE(number));
  if (PyFloat_CheckExact(number) && type == NPY_FLOAT)
    return append(frame, float(PyFloat_AS_DOUBLE(number)));
  if (!PyLong_CheckExact(number) || (type != NPY_INT64 && type != NPY_INT32))
    return false;
  int overflow = 0;
  int64_t value = PyLong_AsLongLongAndOverflow(number, &overflow);
  if (overflow || (type == NPY_INT32 && value != int32_t(value)))
    return false;
  return type == NPY_INT32 ? append(frame, int32_t(value))
                           : append(frame, value);
}

bool appendArgument(Frame &frame, const Slot &slot, nb::handle argument,
                    bool isPrepared) {
  if (!PyArray_CheckExact(argument.ptr()))
    return slot.isScalar && appendNumber(frame, slot, argument.ptr());
  PyArrayObject *array = asArray(argument);
  if (!slot.fits(array) ||
      !(slot.isStrided ? isPrepared : PyArray_IS_C_CONTIGUOUS(array)))
    return false;
  if (slot.isScalar) {
    frame.append(slot.getWords(), 0);
    std::memcpy(frame.end() - slot.getWords(), PyArray_DATA(array),
                slot.getBytes());
    return true;
  }
  int rank = PyArray_NDIM(array);
  append(frame, PyArray_DATA(array));
  frame.append(PyArray_DIMS(array), PyArray_DIMS(array) + rank);
  for (int dim = 0; slot.isBuffer && dim < rank; ++dim)
    frame.push_back(slot.isStrided
                        ? PyArray_STRIDE(array, dim) / int64_t(slot.getBytes())
                        : PyArray_MultiplyList(PyArray_DIMS(array) + dim + 1,
                                               rank - dim - 1));
  return true;
}

Span getSpan(PyArrayObject *array, int use) {
  auto first = reinterpret_cast<uintptr_t>(PyArray_DATA(array));
  Span span = {first, first + PyArray_ITEMSIZE(array), use};
  for (int dim = 0; dim < PyArray_NDIM(array); ++dim) {
    if (PyArray_DIM(array, dim) == 0)
      return {first, first, use};
    npy_intp reach = (PyArray_DIM(array, dim) - 1) * PyArray_STRIDE(array, dim);
    (reach < 0 ? span.begin : span.end) += reach;
  }
  return span;
}

[[noreturn]] void raise(const char *error, const std::string &message) {
  nb::object type = nb::module_::import_("linfuse._errors").attr(error);
  PyErr_Format(type.ptr(), "%s", message.c_str());
  throw nb::python_error();
}

/// The array that the caller wants a result in, if any.
struct Destination {
  nb::handle array;
  /// The program still reads its memory, so the result is copied there after.
  bool isArgument = false;
};
using Destinations = llvm::SmallVector<Destination, 4>;

/// One call's results. The GIL is held unless `released` is set.
class Results final : public runtime::Call {
public:
  Results(const std::vector<Slot> &slots, const Destinations &destinations)
      : values(slots.size()), slots(slots), destinations(destinations) {
    for (auto [number, slot] : llvm::enumerate(slots))
      if (slot.isStatic || slot.isDonated)
        make(number, slot.shape.data());
  }

  void *provideResult(int64_t number, const int64_t *sizes) override {
    if (!values[number]) {
      takeGil(released);
      make(number, sizes);
      released = PyEval_SaveThread();
    }
    return values[number] ? PyArray_DATA(asArray(values[number])) : nullptr;
  }

  /// Runs Python's signal handlers. An exception of theirs is left set.
  bool shouldStop() override {
    takeGil(released);
    bool hasRaised = PyErr_CheckSignals() != 0;
    released = PyEval_SaveThread();
    return hasRaised;
  }

  /// Returns what the call gives in Python. `words` has the scalar results.
  nb::object finish(const int64_t *words) {
    for (auto [number, value, slot] : llvm::enumerate(values, slots)) {
      if (nb::handle array = destinations[number].array;
          array && !value.is(array))
        deliver(number, array);
      if (!slot.isScalar)
        continue;
      std::memcpy(PyArray_DATA(asArray(value)), words, slot.getBytes());
      value = value.attr("item")();
      words += slot.getWords();
    }
    if (values.size() <= 1)
      return values.empty() ? nb::none() : values.front();
    nb::object tuple = nb::steal(PyTuple_New(values.size()));
    for (auto [number, value] : llvm::enumerate(values))
      PyTuple_SET_ITEM(tuple.ptr(), number, value.release().ptr());
    return tuple;
  }

  PyThreadState *released = nullptr;

private:
  void make(size_t number, const int64_t *sizes) {
    const Slot &slot = slots[number];
    int rank = slot.shape.size();
    auto [array, isArgument] = destinations[number];
    if (array && !isArgument &&
        (slot.isDonated ||
         PyArray_CompareLists(PyArray_DIMS(asArray(array)), sizes, rank)))
      values[number] = nb::borrow(array);
    else
      values[number] = makeArray(slot.dtype, rank, sizes);
  }

  void deliver(size_t number, nb::handle array) {
    nb::object &value = values[number];
    if (!PyArray_SAMESHAPE(asArray(array), asArray(value)))
      raise("ArgumentError",
            nb::str("out for result {} has shape {}, not {}")
                .format(number, array.attr("shape"), value.attr("shape"))
                .c_str());
    std::memcpy(PyArray_DATA(asArray(array)), PyArray_DATA(asArray(value)),
                PyArray_NBYTES(asArray(value)));
    value = nb::borrow(array);
  }

  llvm::SmallVector<nb::object, 4> values;
  const std::vector<Slot> &slots;
  const Destinations &destinations;
};

class Function {
public:
  Function(uintptr_t address, const nb::iterable &parameterSlots,
           const nb::iterable &resultSlots, nb::tuple constants, int threads)
      : address(address), constants(std::move(constants)), threads(threads) {
    for (nb::handle slot : parameterSlots)
      parameters.emplace_back(slot);
    for (nb::handle slot : resultSlots)
      results.emplace_back(slot);
    for (const Slot &slot : parameters) {
      writesArguments |= slot.isWritten;
      if (slot.donatedTo >= 0)
        results.at(slot.donatedTo).isDonated = true;
    }
    for (nb::handle array : this->constants)
      append(addresses, PyArray_DATA(asArray(array)));
    runtime::wakeTimer(); // So that no call waits for it to start.
  }

  ~Function() { runtime::releaseReserves(); }

  nb::object call(const nb::tuple &arguments, nb::handle out,
                  bool isPrepared) const {
    Frame frame;
    Destinations destinations(results.size());
    if (!accept(arguments, isPrepared, frame) || !accept(out, destinations))
      return nb::not_implemented();
    if ((writesArguments || !out.is_none()) &&
        !areApart(arguments, destinations) && !isPrepared)
      return nb::not_implemented();
    for (auto [i, slot] : llvm::enumerate(parameters))
      if (slot.donatedTo >= 0)
        destinations[slot.donatedTo].array = arguments[i];
    frame.append(addresses);
    size_t firstResult = frame.size();
    frame.append(2 * results.size(), 0);

    Results call(results, destinations);
    call.threads = threads;
    call.usesOpenMP = usesOpenMP;
    call.isWatched = pthread_equal(pthread_self(), mainThread);
    call.released = PyEval_SaveThread();
    auto fault = run(frame, firstResult, call);
    takeGil(call.released);
    if (call.isStopping)
      throw nb::python_error();
    if (!fault)
      return call.finish(frame.data() + firstResult);
    raise("ExecutionError", *fault);
  }

  bool usesOpenMP = false;
  /// If it is set, the code is an exported library's, with a runtime of its
  /// own.
  uintptr_t model = 0;

private:
  bool accept(const nb::tuple &arguments, bool isPrepared, Frame &frame) const {
    if (arguments.size() != parameters.size())
      return false;
    for (auto [i, slot] : llvm::enumerate(parameters))
      if (!appendArgument(frame, slot, arguments[i], isPrepared))
        return false;
    return true;
  }

  /// `out` is None, an array, or a tuple with either for each result.
  bool accept(nb::handle out, Destinations &destinations) const {
    if (out.is_none())
      return true;
    PyObject *only = out.ptr();
    llvm::ArrayRef<PyObject *> given(only);
    if (PyTuple_CheckExact(only))
      given = {PySequence_Fast_ITEMS(only), size_t(PyTuple_GET_SIZE(only))};
    if (given.size() != results.size())
      return false;
    for (auto [array, slot, own] : llvm::zip(given, results, destinations)) {
      if (array == Py_None)
        continue;
      if (slot.isScalar || slot.isDonated || !PyArray_CheckExact(array) ||
          !slot.fits(asArray(array)) || !PyArray_ISCARRAY(asArray(array)))
        return false;
      own.array = array;
    }
    return true;
  }

  bool areApart(const nb::tuple &arguments, Destinations &destinations) const {
    llvm::SmallVector<Span, 16> spans;
    for (auto [i, slot] : llvm::enumerate(parameters))
      if (!slot.isScalar)
        spans.push_back(getSpan(asArray(arguments[i]),
                                slot.isWritten ? Span::kWritten : Span::kRead));
    for (auto [number, destination] : llvm::enumerate(destinations))
      if (destination.array)
        spans.push_back(getSpan(asArray(destination.array), number));
    return overlaps::areApart(
        spans, [&](int number) { destinations[number].isArgument = true; });
  }

  /// Returns the message of a fault, if there is one.
  std::optional<std::string> run(Frame &frame, size_t firstResult,
                                 Results &call) const {
    if (!model) {
      auto fault = runtime::run(reinterpret_cast<runtime::Entry>(address),
                                frame.data(), call);
      return fault ? std::optional(fault->getMessage()) : std::nullopt;
    }
    auto provide = [](void *context, int64_t number, const int64_t *sizes) {
      return static_cast<Results *>(context)->provideResult(number, sizes);
    };
    auto shouldStop = [](void *context) {
      Results &own = *static_cast<Results *>(context);
      return own.isStopping = own.shouldStop();
    };
    library::Client client = {frame.data(),
                              int64_t(firstResult),
                              frame.data() + firstResult,
                              &call,
                              provide,
                              call.isWatched ? +shouldStop : nullptr};
    const char *fault = reinterpret_cast<library::ClientEntry>(address)(
        reinterpret_cast<void *>(model), &client);
    return fault ? std::optional<std::string>(fault) : std::nullopt;
  }

  uintptr_t address;
  std::vector<Slot> parameters, results;
  nb::tuple constants;
  Frame addresses;
  int threads;
  bool writesArguments = false;
};
} // namespace

void linfuse::python::bindFunction(nb::module_ &module) {
  // Python makes pending calls on its main thread, which after a fork is new.
  Py_AddPendingCall(noteMainThread, nullptr);
  pthread_atfork(nullptr, nullptr, [] { noteMainThread(); });

  nb::class_<Function>(module, "Function")
      .def(nb::init<uintptr_t, const nb::iterable &, const nb::iterable &,
                    nb::tuple, int>())
      .def_rw("uses_openmp", &Function::usesOpenMP)
      .def_rw("model", &Function::model)
      .def("call", &Function::call, nb::arg(), nb::arg().none(), nb::arg(),
           "Run it, or return NotImplemented if the arguments need preparing.");

  nb::dict symbols;
  for (auto [name, address] : runtime::getNarrowFloatSymbols())
    symbols[name] = address;
  symbols["linfuse_adopt"] = uintptr_t(&runtime::adopt);
  symbols["linfuse_allocate"] = uintptr_t(&runtime::allocate);
  symbols["linfuse_check_stack"] = uintptr_t(&runtime::checkStack);
  symbols["linfuse_fault"] = uintptr_t(&runtime::fault);
  symbols["linfuse_free"] = uintptr_t(&runtime::free);
  symbols["linfuse_nanoseconds"] = uintptr_t(&runtime::nanoseconds);
  symbols["linfuse_parallel"] = uintptr_t(&runtime::parallel);
  symbols["linfuse_poll"] = uintptr_t(&runtime::poll);
  symbols["linfuse_result"] = uintptr_t(&runtime::result);
  module.attr("RUNTIME_SYMBOLS") = symbols;
  module.attr("MAX_THREADS") = runtime::kMaxThreads;
}
