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
  PROMOTE_FACTORY
} Promotion;

typedef struct {
  const char *name, *operands;
  Promotion promotion;
  const char *takes, *formula, *integer_formula;
} GraphOp;

extern const GraphOp GRAPH_OPS[];
extern const int GRAPH_OP_COUNT;

// These give NULL for anything else.
const GraphOp *graph_op_named(MlirStringRef name);
const GraphOp *graph_op_of(MlirOperation op);

const char *graph_formula(const GraphOp *row, NpuType type);
// The letter of an operand, or 0 past the last.
char operand_role(const GraphOp *row, int index);
int required_operands(const GraphOp *row);
static inline bool is_promoted(char role) { return role && strchr("rwvlh", role); }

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
