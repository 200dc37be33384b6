// Writes loops as linalg.generic ops.
#ifndef NPU_ANALYSIS_LOOP_WRITE_H
#define NPU_ANALYSIS_LOOP_WRITE_H

#include "analysis/loop.h"

// Returns a value for each tensor output, of the type of that output's `value` if it has one.
// Tensors that are not projections get the reshapes and slices that make them so, where any do.
MlirValue *loop_write(Sizes *sizes, Builder *builder, const Loop *loop);
MlirValue build_output_allocation(Sizes *sizes, Builder *builder, const char *op, const Loop *loop,
                                  const Access *output);
// Whether loop_write would turn the access into a projection.
bool has_projecting_view(const Loop *loop, const Access *access);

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
