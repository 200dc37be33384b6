// Prints a loop's body as HFusion and linalg ops, one op on tensors for each node.
#ifndef NPU_BACKEND_ASCEND_OPS_H
#define NPU_BACKEND_ASCEND_OPS_H

#include "backend/ascend/ascend.h"

// A printed value: a scalar, or a tensor along some of the printer's axes. A bool may still be
// the i8 that was loaded, and an index an i32; each is converted where it is used.
typedef struct {
  const char *name;
  NpuType type;
  unsigned axes; // A bit for each.
  bool is_scalar;
} Printed;

typedef struct Printer {
  const AscendPlan *plan;
  Text *text;
  int depth, next_number;
  int rank;
  int64_t sizes[NPU_MAX_RANK]; // The value of a dynamic one is named %size<axis>.
  unsigned least_axes;         // Those of an op on scalars alone.
  // Prints an input, a counter, a gather or a count of steps.
  Printed (*print_leaf)(struct Printer *printer, const Node *node);
  Printed *values; // By node.
  Map empties;
} Printer;

void print_line(Printer *printer, const char *format, ...) PRINTF(2);
// Prints `%name = ...` and returns the new name.
const char *print_value(Printer *printer, const char *format, ...) PRINTF(2);
// Prints the parameters that the function takes, without the brackets.
void print_parameters(const AscendPlan *plan, Text *text);

static inline unsigned all_axes(const Printer *printer) { return (1U << printer->rank) - 1; }
const char *printed_type(const Printer *printer, Printed value);
Printed print_empty(Printer *printer, NpuType type, unsigned axes);
// Broadcasts and converts, as far as it takes.
Printed print_as(Printer *printer, Printed value, NpuType type, unsigned axes);
// Counts along one axis from the index `start`, in steps of %c1.
Printed print_counter(Printer *printer, NpuType type, int axis, const char *start);
Printed print_constant(Printer *printer, NpuType type, Bits bits);
// Lane by lane, as a reduction combines.
Printed print_combined(Printer *printer, Opcode combiner, Printed a, Printed b);
// Fills the node's entry in `values`.
void print_node_value(Printer *printer, int node);

#endif
