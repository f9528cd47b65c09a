//===- Emitter.cpp - From the LLVM dialect to object files ----------------===//
//
// An LLVMContext serves one thread, so the parts travel as bitcode. The code is
// already vectorized, so only the back end optimizes.
//
//===----------------------------------------------------------------------===//

#include "Emitter.h"

#include "Threads.h"

#include "mlir-c/RegisterEverything.h"
#include "mlir-c/Target/LLVMIR.h"
#include "llvm-c/Transforms/PassBuilder.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/Bitcode/BitcodeWriter.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/Transforms/Utils/Cloning.h"

#include <atomic>
#include <future>
#include <stdexcept>

using namespace llvm;

/// A part has at least this many instructions, which pay for starting the back
/// end, and at least this share of the module, since each declares all of it.
static constexpr uint64_t kLeastWeight = 600, kMostParts = 64;
/// So a large global ends its part, and comes between no code and its tables.
static constexpr uint64_t kBytesPerWeight = 1024;

static uint64_t getWeight(const GlobalObject &object) {
  if (const auto *function = dyn_cast<Function>(&object))
    return function->getInstructionCount();
  return object.getDataLayout().getTypeAllocSize(object.getValueType()) /
         kBytesPerWeight;
}

/// Parts may be loaded far apart, so they reach each other through the GOT.
static void expose(GlobalValue &value) {
  value.setLinkage(GlobalValue::ExternalLinkage);
  value.setVisibility(GlobalValue::DefaultVisibility);
  value.setDSOLocal(false);
}

/// Whether `object` is a function that is better compiled quickly than well.
static bool isHasty(const GlobalObject &object) {
  const auto *function = dyn_cast<Function>(&object);
  return function && function->hasFnAttribute("linfuse-hasty");
}

static void runPasses(Module &module, const char *passes) {
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  cantFail(unwrap(LLVMRunPasses(wrap(&module), passes, nullptr, options)));
  LLVMDisposePassBuilderOptions(options);
}

static std::unique_ptr<Module> translate(MlirOperation source,
                                         LLVMContext &context) {
  std::unique_ptr<Module> module(
      unwrap(mlirTranslateModuleToLLVMIR(source, wrap(&context))));
  if (!module)
    throw std::runtime_error("it cannot be translated to LLVM's IR");
  runPasses(*module, "always-inline"); // The math functions ask for it.
  return module;
}

static std::string writeBitcode(const Module &module) {
  std::string bitcode;
  raw_string_ostream stream(bitcode);
  WriteBitcodeToFile(module, stream);
  return bitcode;
}

std::vector<std::string>
linfuse::python::splitToBitcode(const std::vector<MlirOperation> &wholes,
                                MlirOperation source) {
  mlirRegisterAllLLVMTranslations(mlirOperationGetContext(source));
  LLVMContext context;
  std::vector<std::string> parts;
  for (MlirOperation whole : wholes)
    parts.push_back(writeBitcode(*translate(whole, context)));

  std::unique_ptr<Module> module = translate(source, context);
  std::vector<GlobalObject *> defined; // The variables, and then the functions.
  uint64_t codeWeight = 0;
  for (GlobalVariable &variable : module->globals())
    if (!variable.isDeclaration() && !variable.hasAppendingLinkage())
      defined.push_back(&variable);
  for (Function &function : module->getFunctionDefs()) {
    defined.push_back(&function);
    codeWeight += getWeight(function);
  }

  DenseMap<const GlobalObject *, size_t> partOf;
  size_t last = 0;
  uint64_t weight = 0;
  const GlobalObject *previous = nullptr;
  for (GlobalObject *object : defined) {
    if (weight >= std::max(kLeastWeight, codeWeight / kMostParts) ||
        (previous && isHasty(*previous) != isHasty(*object))) {
      ++last;
      weight = 0;
    }
    weight += getWeight(*object);
    partOf[object] = last;
    expose(*object);
    previous = object;
  }

  for (size_t part = 0; part <= last; ++part) {
    ValueToValueMapTy clones;
    auto isOwn = [&](const GlobalValue *value) {
      return partOf.lookup(value->getAliaseeObject()) == part;
    };
    parts.push_back(writeBitcode(*CloneModule(*module, clones, isOwn)));
  }
  return parts;
}

void linfuse::python::registerBackEnds() {
  InitializeAllTargets();
  InitializeAllTargetMCs();
  InitializeAllAsmPrinters();
  InitializeAllAsmParsers();
}

static std::unique_ptr<TargetMachine> createMachine(const Triple &triple,
                                                    CodeGenOptLevel level) {
  std::string error;
  const Target *target = TargetRegistry::lookupTarget(triple, error);
  if (!target)
    throw std::runtime_error(error);
  TargetOptions options;
  options.EmulatedTLS = true; // The JIT's linker has no other kind.
  return std::unique_ptr<TargetMachine>(target->createTargetMachine(
      triple, "", "", options, Reloc::PIC_, std::nullopt, level));
}

/// LLVM's own handler ends the process, as for a mistake in inline assembly.
static void noteError(const DiagnosticInfo *diagnostic, void *errors) {
  raw_string_ostream stream(*static_cast<std::string *>(errors));
  DiagnosticPrinterRawOStream printer(stream);
  if (diagnostic->getSeverity() == DS_Error)
    diagnostic->print(printer);
}

static std::string emitObject(StringRef bitcode, TargetMachine &usual) {
  LLVMContext context;
  std::string errors;
  context.setDiagnosticHandlerCallBack(noteError, &errors);
  std::unique_ptr<Module> module =
      cantFail(parseBitcodeFile({bitcode, "linfuse"}, context));
  module->setTargetTriple(usual.getTargetTriple());
  module->setDataLayout(usual.createDataLayout());
  std::unique_ptr<TargetMachine> hasty;
  if (any_of(module->getFunctionDefs(), isHasty)) {
    // The quick instruction selector takes no structures, so they have to go.
    runPasses(*module, "instsimplify,adce");
    hasty = createMachine(usual.getTargetTriple(), CodeGenOptLevel::None);
  }
  TargetMachine &machine = hasty ? *hasty : usual;

  SmallString<0> object;
  raw_svector_ostream stream(object);
  legacy::PassManager passes;
  machine.addPassesToEmitFile(passes, stream, nullptr,
                              CodeGenFileType::ObjectFile);
  passes.run(*module);
  if (!errors.empty())
    throw std::runtime_error(errors);
  return std::string(object);
}

std::vector<std::string>
linfuse::python::emitObjects(const std::vector<std::string> &parts,
                             const std::string &triple, int threads) {
  // The largest go first, so that the threads finish together.
  auto order = to_vector(seq(parts.size()));
  stable_sort(order, [&](size_t a, size_t b) {
    return parts[a].size() > parts[b].size();
  });
  std::vector<std::string> objects(parts.size());
  std::atomic<size_t> next{0};
  auto work = [&] {
    std::unique_ptr<TargetMachine> machine =
        createMachine(Triple(triple), CodeGenOptLevel::Default);
    for (size_t turn; (turn = next++) < parts.size();)
      objects[order[turn]] = emitObject(parts[order[turn]], *machine);
  };

  std::vector<std::future<void>> outcomes;
  for (int left = std::min<size_t>(threads, parts.size()); left > 0; --left) {
    auto task = std::make_shared<std::packaged_task<void()>>(work);
    outcomes.push_back(task->get_future());
    if (left == 1 || !runtime::startThread([task] { (*task)(); }))
      (*task)();
  }
  for (std::future<void> &outcome : outcomes)
    outcome.wait();
  for (std::future<void> &outcome : outcomes)
    outcome.get();
  return objects;
}
