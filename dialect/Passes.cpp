// Registers the passes of lib/passes, and their pipeline.
#include "Dialect.h"

#include "mlir/CAPI/IR.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"
#include "passes/passes.h"

namespace mlir::npu {

#define GEN_PASS_DECL
#define GEN_PASS_DEF_FORWARDMEMORY
#define GEN_PASS_DEF_PROMOTETYPES
#define GEN_PASS_DEF_LEGALIZESCALARS
#define GEN_PASS_DEF_FUSEPOINTWISE
#define GEN_PASS_DEF_CONCRETIZEALLOCS
#define GEN_PASS_DEF_LOWERTOKERNELS
#define GEN_PASS_DEF_VERIFYTARGET
#define GEN_PASS_DEF_LOWERTOUPSTREAM
#define GEN_PASS_DEF_REPORT
#define GEN_PASS_REGISTRATION
#include "Passes.h.inc"

#define PASS(Name, function, ...)                                                                  \
  struct Name : impl::Name##Base<Name> {                                                           \
    using Base::Base;                                                                              \
    void runOnOperation() final {                                                                  \
      if (!function(wrap(static_cast<Operation *>(getOperation())), ##__VA_ARGS__))                \
        signalPassFailure();                                                                       \
    }                                                                                              \
  }

namespace {

PASS(ForwardMemory, run_forward_memory);
PASS(PromoteTypes, run_promote_types, target.c_str());
PASS(LegalizeScalars, run_legalize_scalars, target.c_str());
PASS(FusePointwise, run_fuse_pointwise, target.c_str());
PASS(ConcretizeAllocs, run_concretize_allocs, target.c_str());
PASS(LowerToKernels, run_lower_to_kernels, target.c_str());
PASS(VerifyTarget, run_verify_target, target.c_str(), strict);
PASS(LowerToUpstream, run_lower_to_upstream);
PASS(Report, run_report, file.c_str());

struct PipelineOptions : PassPipelineOptions<PipelineOptions> {
  Option<std::string> target{*this, "target", llvm::cl::desc("A built-in target or a YAML file")};
  Option<std::string> report{*this, "report",
                             llvm::cl::desc("Also run --npu-report into this file")};
  Option<bool> strict{*this, "strict", llvm::cl::desc("Give --npu-verify-target this option")};
};

void buildPipeline(OpPassManager &passes, const PipelineOptions &options) {
  passes.addPass(createForwardMemory());
  passes.addPass(createPromoteTypes({options.target}));
  passes.addPass(createLegalizeScalars());
  passes.addPass(createFusePointwise());
  passes.addPass(createConcretizeAllocs());
  passes.addPass(createLowerToKernels());
  passes.addPass(createVerifyTarget({"", options.strict}));
  if (!options.report.empty())
    passes.addPass(createReport({options.report}));
}

} // namespace

void registerPasses() {
  registerNPUPasses();
  PassPipelineRegistration<PipelineOptions>(
      "npu-pipeline", "From graph ops or linalg to kernels that the target can take",
      buildPipeline);
}

} // namespace mlir::npu
