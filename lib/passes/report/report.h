#ifndef NPU_PASSES_REPORT_REPORT_H
#define NPU_PASSES_REPORT_REPORT_H

#include "support/ir.h"

// Describes the kernels and host loops of a lowered module, as plain text or for Graphviz.
bool write_report(MlirOperation module, bool as_graph, Text *text);
// The same for programs, as JSON, with all that the target cannot take. It also reads a module that
// is not fused yet, whose graph ops are then a loop each.
bool write_facts(MlirOperation module, const char *target, Text *text);

#endif
