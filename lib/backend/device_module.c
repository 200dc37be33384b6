#include "backend/device_module.h"

enum { MOST_NAME_BYTES = 96 };

// A symbol that is a plain name and ends as the lowering ends them is kept, since no keyword or
// library name does. Any other gets its number, after a double underscore that no kept name has.
static const char *identifier(Arena *arena, MlirStringRef symbol, int number) {
  char *name = (char *)c_string(arena, symbol);
  size_t plain = 0;
  for (size_t i = 0; i < symbol.length; i++) {
    char byte = name[i];
    bool is_letter = (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z');
    bool is_kept = is_letter || (i && ((byte >= '0' && byte <= '9') || byte == '_'));
    plain += is_kept;
    name[i] = (char)(is_kept ? byte : i ? '_' : 'k');
  }
  const char *suffix = strrchr(name, '_');
  if (plain == symbol.length && plain <= MOST_NAME_BYTES && !strstr(name, "__") &&
      strstr(name, "_kernel_") && suffix[1] && !suffix[1 + strspn(suffix + 1, "0123456789")])
    return name;
  return format(arena, "%s%.*s__%d", *name ? "" : "k", MOST_NAME_BYTES, name, number);
}

static void read_arguments(Arena *arena, MlirBlock block, DeviceKernel *kernel) {
  for (int i = 0; i < mlirBlockGetNumArguments(block); i++) {
    MlirValue value = mlirBlockGetArgument(block, i);
    KernelArgument argument = {.type = type_of(value)};
    argument.rank = shape_of(mlirValueGetType(value), argument.sizes);
    PUSH(arena, kernel->arguments, argument);
  }
  for (int i = 0; i < kernel->loop->inputs.count + kernel->loop->outputs.count; i++)
    PUSH(arena, kernel->passed_as, argument_number(loop_operand(kernel->loop, i)));
}

bool device_module_read(Sizes *sizes, MlirOperation module, DeviceModule *device) {
  *device = (DeviceModule){.arena = sizes->arena, .location = location_of(module)};
  if (!target_select(module, "", &device->target))
    return false;
  device->target.name = c_string(device->arena, ref(device->target.name));
  device->target.chip = c_string(device->arena, ref(device->target.chip));
  Ops ops = host_ops(device->arena, module);
  FOR_EACH (op, ops) {
    if (!op_is(*op, "npu.kernel"))
      continue;
    DeviceKernel kernel = {.loop = kernel_read(sizes, *op),
                           .symbol = symbol_name(*op),
                           .tile = integer_attribute(*op, "tile"),
                           .blocks = integer_attribute(*op, "blocks")};
    if (!kernel.loop)
      return false;
    // Kernels of nested modules may share a symbol.
    bool is_nested = mlirOperationGetParentOperation(*op).ptr != module.ptr;
    kernel.name =
        identifier(device->arena, is_nested ? ref("nested") : kernel.symbol, device->kernels.count);
    read_arguments(device->arena, first_block(*op), &kernel);
    PUSH(device->arena, device->kernels, kernel);
  }
  return true;
}
