#ifndef NPU_PASSES_REPORT_H
#define NPU_PASSES_REPORT_H

#include "support/ir.h"

// Describes the kernels and host loops of a lowered module, as plain text or for Graphviz.
bool write_report(MlirOperation module, bool as_graph, Text *text);

#endif
