// The table of scalar ops, and what each computes.
#ifndef NPU_SUPPORT_SCALAR_OPS_H
#define NPU_SUPPORT_SCALAR_OPS_H

#include "support/types.h"

typedef enum {
#define SCALAR_OP(id, ...) OP_##id,
#include "support/scalar_ops.def"
  NO_OPCODE
} Opcode;

typedef enum {
  KIND_ARITHMETIC,  // Exact, or correctly rounded.
  KIND_PICKING,     // Gives an operand or its negation, so it commutes with rounding.
  KIND_DIVISION,    // Fails on a zero divisor.
  KIND_APPROXIMATE, // Within a few ULP, so implementations differ.
  KIND_COMPARISON,
  KIND_CAST,
  KIND_LEAF,
} OpKind;

typedef struct {
  const char *name;
  int arity;
  OpKind kind;
  int cost;
  const char *library_name; // NULL if the C library has no such function.
  void *library_function;   // For doubles.
} ScalarOp;

extern const ScalarOp SCALAR_OPS[NO_OPCODE];

// NO_OPCODE if there is none. A name may leave out its dialect.
Opcode opcode_named(MlirStringRef name);

// arith's numbers for its predicates.
enum {
  CMPI_EQ,
  CMPI_NE,
  CMPI_SLT,
  CMPI_SLE,
  CMPI_SGT,
  CMPI_SGE,
  CMPI_ULT,
  CMPI_ULE,
  CMPI_UGT,
  CMPI_UGE
};
enum { CMPF_OEQ = 1, CMPF_OGT, CMPF_OGE, CMPF_OLT, CMPF_OLE, CMPF_ONE, CMPF_ORD };
enum { CMPF_UEQ = 8, CMPF_UGT, CMPF_UGE, CMPF_ULT, CMPF_ULE, CMPF_UNE, CMPF_UNO, CMPF_TRUE };

// A predicate is the set of outcomes for which it holds.
enum { WHEN_EQUAL = 1, WHEN_GREATER = 2, WHEN_LESS = 4, WHEN_UNORDERED = 8 };
unsigned predicate_outcomes(Opcode op, int predicate);

typedef struct {
  Opcode op;
  NpuType type, operand_type;
  int predicate;
} Operation;

// Fails only on division by zero.
bool evaluate(Operation operation, const Bits operands[3], Bits *result);
int64_t integer_power(int64_t base, int64_t exponent);

#endif
