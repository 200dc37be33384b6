// Prints each kernel as one function for bishengir-compile. That compiler is built on LLVM 19 and
// has dialects that we lack, so this is text, not IR.
#include "backend/ascend/ascend.h"

bool emit_ascend(const DeviceModule *module, Text *text) {
  if (!is_ascend(&module->target))
    return fail(module->location,
                "target %s names no 'chip' that bishengir-compile knows; lower the program for "
                "ascend910b1, ascend910b4 or ascend-a5",
                module->target.name);
  FOR_EACH (kernel, module->kernels) {
    AscendPlan plan = ascend_plan(module, kernel);
    text_print(text, "%s// bishengir-compile",
               kernel == module->kernels.items ? "" : "\n// -----\n\n");
    FOR_EACH (flag, plan.flags)
      text_print(text, " %s", *flag);
    text_print(text, "\n");
    (plan.form == ASCEND_TILED ? print_tiled_function : print_tensor_function)(&plan, text);
  }
  return true;
}
