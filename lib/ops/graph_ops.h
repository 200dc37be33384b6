// The table of graph ops, and PyTorch's promotion rule.
#ifndef NPU_OPS_GRAPH_OPS_H
#define NPU_OPS_GRAPH_OPS_H

#include "support/ir.h"

enum { MAX_FORMULA_OPERANDS = 5 };

typedef enum {
  PROMOTE_SAME,
  PROMOTE_FLOAT,
  PROMOTE_BOOL,
  PROMOTE_DECLARED,
  PROMOTE_FACTORY,
  PROMOTE_WIDEN,
  PROMOTE_POSITION
} Promotion;

typedef enum { POINTWISE, REDUCES, ALONG_ROWS } GraphForm;

typedef struct {
  const char *name, *operands;
  Promotion promotion;
  GraphForm form;
  const char *takes, *formula, *integer_formula;
} GraphOp;

// The pointwise ops come first.
extern const GraphOp GRAPH_OPS[];
extern const int POINTWISE_OP_COUNT, GRAPH_OP_COUNT;

// These give NULL for anything else.
const GraphOp *graph_op_named(MlirStringRef name);
const GraphOp *graph_op_of(MlirOperation op);

const char *graph_formula(const GraphOp *row, NpuType type);
// The letter of an operand, or 0 past the last.
char operand_role(const GraphOp *row, int index);
int required_operands(const GraphOp *row);
static inline bool is_promoted(char role) { return role && strchr("rwvlh", role); }
static inline bool keeps_declared_type(const GraphOp *row) {
  return row->promotion == PROMOTE_DECLARED || row->promotion == PROMOTE_FACTORY;
}

// A bit for each entry of a verified array<i64> attribute, and the reverse.
unsigned listed_axes(MlirOperation op, const char *name);
MlirAttribute axes_attribute(MlirContext context, unsigned axes);
// For a dimension of what reducing `axes` of a tensor of `rank` gives: the tensor's dimension, or
// -1 for a reduced one that is kept with size 1.
int reduced_source_dim(unsigned axes, int rank, MlirValue reduced, int dim);

typedef struct {
  NpuType type;
  int rank; // -1 for a bare scalar.
} PromotionOperand;

// torch.result_type. NPU_NO_TYPE where PyTorch has no answer.
NpuType promote(const PromotionOperand *operands, int count, NpuType default_float);

// The type that a graph op's operands are converted to, or NPU_NO_TYPE after an error.
NpuType graph_common_type(MlirOperation op, const GraphOp *row);
NpuType graph_result_type(const GraphOp *row, NpuType common);

#endif
