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
#include "mlir/Support/FileUtilities.h"
#include "mlir/Target/LLVMIR/Dialect/All.h"
#include "mlir/Tools/mlir-lsp-server/MlirLspServerMain.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "npu/Dialect.h"
#include "npu/Tools.h"
#include "support/glue.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/WithColor.h"

#include <mutex>

extern "C" {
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

static StringRef withoutByteOrderMark(StringRef source) {
  source.consume_front("\xEF\xBB\xBF");
  return source;
}

MlirContext glue_create_context(void) {
  auto *context = new MLIRContext(everything(), MLIRContext::Threading::DISABLED);
  context->loadDialect<npu::NPUDialect>();
  context->printOpOnDiagnostic(false);
  return wrap(context);
}

MlirModule glue_parse(MlirContext context, MlirStringRef source, const char *name) {
  auto sources = std::make_shared<llvm::SourceMgr>();
  sources->AddNewSourceBuffer(
      llvm::MemoryBuffer::getMemBufferCopy(withoutByteOrderMark(unwrap(source)), name), SMLoc());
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

static int report(const std::string &error) {
  llvm::WithColor::error() << error << '\n';
  return 1;
}

// As mlir-opt's own main, but the output file appears only once all has gone well.
int npuOptMain(int argc, char **argv) {
  llvm::InitLLVM llvm(argc, argv);
  glue_register_upstream_passes();
  npuRegisterPasses();
  DialectRegistry registry = everything();
  auto [inputName, outputName] =
      registerAndParseCLIOptions(argc, argv, "npu-opt: MLIR for NPUs\n", registry);
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return asMainReturnCode(
        MlirOptMain(llvm::outs(), llvm::MemoryBuffer::getMemBuffer(""), registry, config));
  std::string error;
  std::unique_ptr<llvm::MemoryBuffer> input = openInputFile(inputName, &error);
  if (!input)
    return report(error);
  if (StringRef text = withoutByteOrderMark(input->getBuffer());
      text.size() != input->getBufferSize())
    input = llvm::MemoryBuffer::getMemBufferCopy(text, input->getBufferIdentifier());
  if (char *refusal = bracket_depth_error(wrap(input->getBuffer()),
                                          input->getBufferIdentifier().str().c_str())) {
    llvm::errs() << refusal;
    free(refusal);
    return 1;
  }
  LogicalResult result = success();
  llvm::Error written = llvm::writeToOutput(outputName, [&](raw_ostream &output) {
    result = MlirOptMain(output, std::move(input), registry, config);
    return succeeded(result) ? llvm::Error::success() : llvm::createStringError("");
  });
  bool unwritten = static_cast<bool>(written);
  error = llvm::toString(std::move(written));
  return failed(result) ? 1 : unwritten ? report(error) : 0;
}

int npuLspServerMain(int argc, char **argv) {
  DialectRegistry registry = everything();
  return failed(MlirLspServerMain(argc, argv, registry));
}
