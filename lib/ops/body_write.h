// Writes scalar bodies as arith and math ops.
#ifndef NPU_OPS_BODY_WRITE_H
#define NPU_OPS_BODY_WRITE_H

#include "ops/body.h"
#include "support/builder.h"

// A constant or an op; `values` has its operands.
MlirValue write_node(Builder *builder, const Node *node, const MlirValue *values);
// Writes a node and what it needs as scalar ops. `values` has the leaves, and gets the rest.
MlirValue body_write(Builder *builder, const Body *body, int node, MlirValue *values);
// A bare scalar or a 0-D host tensor, as a signless scalar.
MlirValue build_host_scalar(Builder *builder, MlirValue value);

// Computes a formula of formula.h on signless scalars, in the type of the first.
MlirValue build_formula(Builder *builder, const char *formula, const MlirValue *operands,
                        int count);
#define BUILD_FORMULA(builder, formula, ...)                                                       \
  build_formula(builder, formula, (MlirValue[]){__VA_ARGS__}, COUNT(((MlirValue[]){__VA_ARGS__})))

#endif
