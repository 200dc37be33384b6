// The parts of whole programs that MLIR offers only in C++: registries, parsing, a JIT engine
// and two mains.
#include "Dialect.h"

#include "mlir/CAPI/ExecutionEngine.h"
#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Registration.h"
#include "mlir/CAPI/Support.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Target/LLVMIR/Dialect/All.h"
#include "mlir/Tools/mlir-lsp-server/MlirLspServerMain.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "npu/Dialect.h"
#include "npu/Tools.h"
#include "support/glue.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"

#include <mutex>
#include <set>

extern "C" {
#include "driver/command.h"
#include "support/bracket_depth.h"
}

using namespace mlir;

MLIR_DEFINE_CAPI_DIALECT_REGISTRATION(NPU, npu, npu::NPUDialect)

void npuRegisterPasses(void) {
  static std::once_flag once;
  std::call_once(once, npu::registerPasses);
}

void glue_register_upstream_passes(void) {
  static std::once_flag once;
  std::call_once(once, registerAllPasses);
}

static DialectRegistry everything() {
  DialectRegistry registry;
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registerAllToLLVMIRTranslations(registry);
  registry.insert<npu::NPUDialect>();
  return registry;
}

// The lexer needs a zero byte after text. Bytecode needs alignment, which a copy can have.
static std::unique_ptr<llvm::MemoryBuffer> sourceBuffer(StringRef source, const char *name,
                                                        bool isFollowedByZero) {
  source.consume_front("\xEF\xBB\xBF");
  if (isFollowedByZero && !is_bytecode(wrap(source)))
    return llvm::MemoryBuffer::getMemBuffer(source, name);
  auto copy =
      llvm::WritableMemoryBuffer::getNewUninitMemBuffer(source.size(), name, llvm::Align(64));
  if (!copy)
    llvm::report_bad_alloc_error("no memory for the source");
  llvm::copy(source, copy->getBufferStart());
  return copy;
}

MlirContext glue_create_context(void) {
  auto *context = new MLIRContext(everything(), MLIRContext::Threading::DISABLED);
  context->loadDialect<npu::NPUDialect>();
  context->printOpOnDiagnostic(false);
  return wrap(context);
}

MlirModule glue_parse(MlirContext context, MlirStringRef source, const char *name) {
  auto sources = std::make_shared<llvm::SourceMgr>();
  StringRef text = unwrap(source);
  bool hasZero = !is_bytecode(source) && text.consume_back(StringRef("", 1));
  sources->AddNewSourceBuffer(sourceBuffer(text, name, hasZero), SMLoc());
  return wrap(parseSourceFile<ModuleOp>(sources, ParserConfig(unwrap(context))).release());
}

MlirExecutionEngine glue_create_unoptimised_engine(MlirModule module) {
  auto host = llvm::expectedToOptional(llvm::orc::JITTargetMachineBuilder::detectHost());
  if (!host)
    return {nullptr};
  host->setCodeGenOptLevel(llvm::CodeGenOptLevel::None).setRelocationModel(llvm::Reloc::PIC_);
  auto machine = llvm::expectedToOptional(host->createTargetMachine());
  if (!machine)
    return {nullptr};
  auto engine =
      llvm::expectedToOptional(ExecutionEngine::create(unwrap(module), {}, std::move(*machine)));
  return wrap(engine ? engine->release() : nullptr);
}

void glue_exit_when_out_of_memory(void) {
  static auto leave = [] {
    fputs("error: out of memory\n", stderr);
    _Exit(1);
  };
  std::set_new_handler(leave);
  llvm::install_bad_alloc_error_handler([](void *, const char *, bool) { leave(); });
}

// Upstream's help sorts our few passes in among a thousand lines of its own.
static void printOurPasses() {
  constexpr size_t indent = 2, column = 30;
  llvm::outs()
      << "usage: npu-opt [FILE] [passes] [-o FILE]\n"
         "Give a pass its options as in --npu-pipeline='target=ascend910b4 strict=true'.\n\n"
         "The passes of npu-mlir:\n";
  PassPipelineInfo::lookup("npu-pipeline")->printHelpStr(indent, column);
  std::set<StringRef> names;
  for (const auto &option : llvm::cl::getRegisteredOptions())
    if (option.first.starts_with("npu-"))
      names.insert(option.first);
  for (StringRef name : names)
    if (const PassInfo *pass = PassInfo::lookup(name))
      pass->printHelpStr(indent, column);
  llvm::outs() << "\nThe rest lists all that npu-opt shares with mlir-opt.\n\n";
}

static bool optimise(Arena *arena, const std::string &inputName, const std::string &outputName,
                     DialectRegistry &registry, const MlirOptMainConfig &config) {
  MlirStringRef source;
  if (!read_input(arena, inputName.c_str(), &source))
    return false;
  const char *name = inputName == "-" ? "<stdin>" : inputName.c_str();
  if (char *refusal = bracket_depth_error(source, name)) {
    print_messages(refusal);
    return false;
  }
  llvm::SmallString<0> result;
  llvm::raw_svector_ostream output(result);
  bool ok =
      succeeded(MlirOptMain(output, sourceBuffer(unwrap(source), name, true), registry, config));
  llvm::outs().flush();
  // As mlir-opt does, print the parts of a split file that went well.
  return (ok || outputName == "-") && write_output(outputName.c_str(), wrap(result.str())) && ok;
}

// As mlir-opt's own main, but it reads and writes files as the other tools do.
int npuOptMain(int argc, char **argv) {
  llvm::InitLLVM llvm(argc, argv);
  start_tool();
  glue_register_upstream_passes();
  npuRegisterPasses();
  DialectRegistry registry = everything();
  std::string header = registerCLIOptions("npu-opt: MLIR for NPUs\n", registry);
  if (llvm::any_of(ArrayRef(argv, argc), [](StringRef word) {
        return word == "--help" || word == "-help" || word == "-h";
      }))
    printOurPasses();
  auto [inputName, outputName] = parseCLIOptions(argc, argv, header);
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return asMainReturnCode(
        MlirOptMain(llvm::outs(), llvm::MemoryBuffer::getMemBuffer(""), registry, config));
  Arena arena = {};
  bool ok = optimise(&arena, inputName, outputName, registry, config);
  arena_free(&arena);
  return !ok;
}

int npuLspServerMain(int argc, char **argv) {
  DialectRegistry registry = everything();
  return failed(MlirLspServerMain(argc, argv, registry));
}
