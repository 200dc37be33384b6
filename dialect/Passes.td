// Each pass calls one function of lib/passes/passes.h.
include "mlir/Pass/PassBase.td"

class NPU_Pass<string name, string op = ""> : Pass<"npu-" # name, op> {
  let dependentDialects = ["NPUDialect"];
}

def TargetOption : Option<"target", "target", "std::string", "",
                          "A built-in target or a YAML file (default: the module's, else ascend910b4)">;

class TargetPass<string name, string op = ""> : NPU_Pass<name, op> {
  let options = [TargetOption];
}

def ForwardMemory : NPU_Pass<"forward-memory"> {
  let summary = "Turn the memory of an eager function into values, wherever nothing can tell";
}

def PromoteTypes : TargetPass<"promote-types"> {
  let summary = "Give graph ops the types that PyTorch would";
}

def LegalizeScalars : TargetPass<"legalize-scalars"> {
  let summary = "Take host scalars, and all that the target lacks, out of device work";
}

def FusePointwise : TargetPass<"fuse-pointwise"> {
  let summary = "Fuse pointwise ops and reductions within the target's limits";
}

def ConcretizeAllocs : TargetPass<"concretize-allocs"> {
  let summary = "Give each allocation sizes that the host derives from the arguments";
}

def LowerToKernels : TargetPass<"lower-to-kernels", "ModuleOp"> {
  let summary = "Move pointwise and reducing device work into kernels, split and tiled for the target";
}

def VerifyTarget : TargetPass<"verify-target", "ModuleOp"> {
  let summary = "Reject any kernel that the target cannot take";
  let options = [TargetOption, Option<"strict", "strict", "bool", "false",
                                      "Also reject other work that it cannot take, and host loops">];
}

def LowerToUpstream : NPU_Pass<"lower-to-upstream", "ModuleOp"> {
  let summary = "Rewrite every npu op into upstream dialects";
}

def Report : NPU_Pass<"report", "ModuleOp"> {
  let summary = "List each kernel, and why its neighbours were not fused";
  let options = [Option<"file", "file", "std::string", "\"-\"",
                        "Where to write: Graphviz for a .dot file, standard error for -">];
}
