// The JSON manifest: what it takes to compile and launch the exported kernels.
#include "backend/ascend/ascend.h"

#include <inttypes.h>

static const char *const FORMS[] = {"static", "dynamic", "tiled"};
static const char *const ROLES[] = {"input", "shape", "output", "buffer", "size"};

static const char *use_of(const DeviceKernel *kernel, int argument) {
  static const char *const uses[] = {"none", "read", "write", "read-write"};
  int use = 0;
  for (int i = 0; i < kernel->passed_as.count; i++)
    if (kernel->passed_as.items[i] == argument)
      use |= i < kernel->loop->inputs.count ? 1 : 2;
  return uses[use];
}

static void print_argument(const DeviceKernel *kernel, int number, Text *text) {
  const KernelArgument *argument = &kernel->arguments.items[number];
  text_print(text, "{\"kind\": \"%s\", \"dtype\": \"%s\", \"use\": \"%s\"",
             argument->rank < 0 ? "scalar" : "buffer", TYPES[argument->type].name,
             use_of(kernel, number));
  if (argument->rank >= 0) {
    text_print(text, ", \"shape\": [");
    for (int dim = 0; dim < argument->rank; dim++) {
      int64_t size = argument->sizes[dim];
      text_print(text, size == DYNAMIC ? "%snull" : "%s%" PRId64, dim ? ", " : "", size);
    }
    text_print(text, "]");
  }
  text_print(text, "}");
}

static void print_ascend(const AscendPlan *plan, Text *text) {
  text_print(text, ",\n      \"form\": \"%s\",\n      \"parameters\": [", FORMS[plan->form]);
  FOR_EACH (parameter, plan->parameters) {
    text_print(text, "%s\n        {\"role\": \"%s\", \"type\": \"%s\", \"argument\": %d",
               parameter == plan->parameters.items ? "" : ",", ROLES[parameter->role],
               parameter->type, parameter->argument);
    text_print(text, parameter->role == ROLE_SIZE ? ", \"dim\": %d}" : "}", parameter->dim);
  }
  text_print(text, "\n      ],\n      \"flags\": [");
  FOR_EACH (flag, plan->flags)
    text_print(text, "%s\"%s\"", flag == plan->flags.items ? "" : ", ", *flag);
  text_print(text, "]");
}

static void print_kernel(const DeviceModule *module, const DeviceKernel *kernel, Text *text) {
  text_print(text, "    {\n      \"symbol\": ");
  text_quote(text, kernel->symbol);
  text_print(text,
             ",\n      \"name\": \"%s\",\n      \"blocks\": %" PRId64 ",\n      \"tile\": %" PRId64
             ",\n      \"arguments\": [",
             kernel->name, kernel->blocks, kernel->tile);
  for (int i = 0; i < kernel->arguments.count; i++) {
    text_print(text, "%s\n        ", i ? "," : "");
    print_argument(kernel, i, text);
  }
  text_print(text, "\n      ]");
  if (is_ascend(&module->target)) {
    AscendPlan plan = ascend_plan(module, kernel);
    print_ascend(&plan, text);
  }
  text_print(text, "\n    }");
}

bool emit_manifest(const DeviceModule *module, Text *text) {
  text_print(text, "{\n  \"target\": \"%s\",\n", module->target.name);
  if (*module->target.chip)
    text_print(text, "  \"chip\": \"%s\",\n", module->target.chip);
  text_print(text, "  \"kernels\": [");
  FOR_EACH (kernel, module->kernels) {
    text_print(text, "%s\n", kernel == module->kernels.items ? "" : ",");
    print_kernel(module, kernel, text);
  }
  text_print(text, "\n  ]\n}\n");
  return true;
}
