// The ops of a host's program: npu.call, npu.view, npu.buffer and npu.read. See docs/dialect.md.
#ifndef NPU_ANALYSIS_CALLS_H
#define NPU_ANALYSIS_CALLS_H

#include "support/ir.h"

static inline bool is_number(MlirValue value) {
  return !is_shaped(value) && type_of(value) != NPU_NO_TYPE;
}

static inline bool is_object(MlirValue value) { return glue_is_object(mlirValueGetType(value)); }

// A call that does not state its effects may alias, write, keep or re-point all that it is given.
static inline bool call_is_known(MlirOperation call) { return attribute(call, "aliases").ptr; }
// For a known call: the operand whose memory a result may share, or -1 if that memory is new.
int call_alias(MlirOperation call, int position);
bool call_writes(MlirOperation call, int position);
// Whether the operand is only read, and no result shares its memory.
bool call_only_reads(MlirOperation call, int position);
bool call_gives_host_tensor(MlirOperation call, int position);
// The order in which a result's dimensions are expected to lie in memory, or null.
MlirAttribute call_order(MlirOperation call, int position);
// Whether it is known, and takes and gives nothing but numbers.
bool is_number_call(MlirOperation op);

// What a view's entries mean:
typedef enum {
  VIEW_RESHAPE, // The sizes. One may be INFERRED, and KEPT is the source's next `?` size.
  VIEW_PERMUTE, // The source's dimension for each of the view's.
  VIEW_EXPAND,  // The sizes; INFERRED keeps the source's.
  VIEW_SLICE,   // A dimension, then a start, an end and a step, as in Python.
  VIEW_SELECT,  // A dimension and an index, which may count from the end.
  VIEW_CURRENT, // None. The memory is looked up afresh, since a call may have re-pointed it.
  NO_VIEW
} ViewKind;
enum { INFERRED = -1, KEPT = -2 };

typedef struct {
  ViewKind kind;
  int count;
  int64_t entries[NPU_MAX_RANK]; // DYNAMIC stands for the op's next number operand.
} ViewRule;
ViewRule view_rule(MlirOperation view);

typedef struct {
  int64_t start, count, step;
} Range;
// What a slice or a selection takes of a dimension. Fails if an index or a step is out of range.
bool view_range(ViewKind kind, const int64_t *entries, int64_t size, Range *range);

typedef enum {
  BUFFER_READ,    // Nothing writes it, and no call or caller keeps it.
  BUFFER_KEPT,    // Nothing writes it while the function runs.
  BUFFER_WRITTEN, // Anything may happen to it.
} BufferAccess;
extern const char *const BUFFER_ACCESS_NAMES[BUFFER_WRITTEN + 1];
BufferAccess buffer_access(MlirOperation buffer);

// Whether the attribute is an array that names each of `rank` dimensions once.
bool is_dimension_order(MlirAttribute order, int rank);

#endif
