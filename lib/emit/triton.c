#include "emit/emit.h"

bool emit_triton(const DeviceModule *module, Text *text) {
  (void)text;
  return fail(module->location, "this exporter is not written yet");
}
