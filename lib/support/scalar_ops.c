#include "support/scalar_ops.h"

#include "support/host.h"

#include <math.h>
#include <string.h>

const ScalarOp SCALAR_OPS[] = {
#define SCALAR_OP(id, name, arity, kind, cost, function)                                           \
  {name, arity, KIND_##kind, cost, #function[0] == 'N' ? NULL : #function, (void *)(function)},
#include "support/scalar_ops.def"
};

Opcode opcode_named(MlirStringRef name) {
  static const uint8_t lengths[] = {
#define SCALAR_OP(id, name, ...) sizeof(name) - 1,
#include "support/scalar_ops.def"
  };
  for (Opcode op = OP_ADDF; op < OP_SUBSCRIPT; op++) {
    if (lengths[op] < name.length)
      continue;
    const char *end = SCALAR_OPS[op].name + lengths[op] - name.length;
    if ((lengths[op] == name.length || end[-1] == '.') && memcmp(end, name.data, name.length) == 0)
      return op;
  }
  return NO_OPCODE;
}

unsigned predicate_outcomes(Opcode op, int predicate) {
  enum { E = WHEN_EQUAL, G = WHEN_GREATER, L = WHEN_LESS, U = WHEN_UNORDERED };
  static const uint8_t integers[] = {E, L | G, L, L | E, G, G | E, L, L | E, G, G | E};
  static const uint8_t floats[] = {0,         E,         G,     G | E,        L,         L | E,
                                   L | G,     L | G | E, U | E, U | G,        U | G | E, U | L,
                                   U | L | E, U | L | G, U,     U | L | G | E};
  return op == OP_CMPI ? integers[predicate] : floats[predicate];
}

#define OUTCOME(a, b)                                                                              \
  ((a) == (b) ? WHEN_EQUAL : (a) < (b) ? WHEN_LESS : (a) > (b) ? WHEN_GREATER : WHEN_UNORDERED)

static bool compare(Operation operation, Bits a, Bits b) {
  NpuType type = operation.operand_type;
  unsigned outcome;
  if (operation.op == OP_CMPF)
    outcome = OUTCOME(bits_to_double(type, a), bits_to_double(type, b));
  else if (operation.predicate >= CMPI_ULT)
    outcome = OUTCOME(a, b);
  else
    outcome = OUTCOME(bits_to_signed(type, a), bits_to_signed(type, b));
  return (predicate_outcomes(operation.op, operation.predicate) & outcome) != 0;
}

// Out of range, x86 gives the smallest integer of 32 or 64 bits, and PyTorch keeps that.
static int64_t float_to_signed(double value, int bits) {
  double limit = bits <= 32 ? 0x1p31 : 0x1p63;
  return (int64_t)(fabs(value) < limit ? value : -limit);
}

// Arm gives the nearest integer of 32 or 64 bits instead, and 0 for NaN.
static int64_t saturate(double value, int bits, bool is_signed) {
  int magnitude_bits = (bits <= 32 ? 32 : 64) - is_signed;
  double limit = ldexp(1, magnitude_bits);
  if (value >= limit)
    return (int64_t)(UINT64_MAX >> (64 - magnitude_bits));
  if (value > 0)
    return (int64_t)(uint64_t)value;
  return is_signed && value < 0 ? (int64_t)fmax(value, -limit) : 0;
}

static Bits cast(Operation operation, Bits bits) {
  NpuType from = operation.operand_type, to = operation.type;
  double real = is_float(from) ? bits_to_double(from, bits) : 0;
  int64_t whole = bits_to_signed(from, bits);
  if (HOST_IS_ARM && (operation.op == OP_FPTOSI || operation.op == OP_FPTOUI))
    return bits_of_integer(to, saturate(real, TYPES[to].bits, operation.op == OP_FPTOSI));
  switch (operation.op) {
  case OP_EXTF:
  case OP_TRUNCF:
    return bits_of_double(to, real);
  case OP_SITOFP:
    return bits_of_double(to, to == NPU_F64 ? (double)whole : (double)(float)whole);
  case OP_UITOFP:
    return bits_of_double(to, to == NPU_F64 ? (double)bits : (double)(float)bits);
  case OP_FPTOSI:
    return bits_of_integer(to, float_to_signed(real, TYPES[to].bits));
  case OP_FPTOUI:
    if (real >= 0x1p63)
      return bits_of_integer(to, float_to_signed(real - 0x1p63, 64) ^ INT64_MIN);
    return bits_of_integer(to, float_to_signed(real, 64));
  case OP_EXTSI:
  case OP_INDEX_CAST:
    return bits_of_integer(to, whole);
  default:
    return bits_of_integer(to, (int64_t)bits);
  }
}

static double float_arithmetic(Operation operation, double a, double b, double c) {
  switch (operation.op) {
  case OP_ADDF:
    return a + b;
  case OP_SUBF:
    return a - b;
  case OP_MULF:
    return a * b;
  case OP_DIVF:
    return a / b;
  case OP_NEGF:
    return -a;
  case OP_RSQRT:
    return 1 / sqrt(a);
  case OP_FMA:
    return operation.type == NPU_F64 ? fma(a, b, c) : fmaf((float)a, (float)b, (float)c);
  case OP_MAXIMUMF:
    return isnan(a) || a > b || (a == b && signbit(b)) ? a : b;
  case OP_MINIMUMF:
    return isnan(a) || a < b || (a == b && signbit(a)) ? a : b;
  default: {
    const ScalarOp *row = &SCALAR_OPS[operation.op];
    return row->arity == 1 ? ((double (*)(double))row->library_function)(a)
                           : ((double (*)(double, double))row->library_function)(a, b);
  }
  }
}

int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0)
    return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
  uint64_t power = 1;
  for (uint64_t square = (uint64_t)base; exponent; exponent >>= 1, square *= square)
    power *= exponent & 1 ? square : 1;
  return (int64_t)power;
}

static Bits integer_arithmetic(Operation operation, Bits a, Bits b) {
  int64_t x = bits_to_signed(operation.type, a), y = bits_to_signed(operation.type, b);
  Bits width = (Bits)TYPES[operation.type].bits;
  switch (operation.op) {
  case OP_ADDI:
    return a + b;
  case OP_SUBI:
    return a - b;
  case OP_MULI:
    return a * b;
  case OP_DIVSI:
    return y == -1 ? -a : (Bits)(x / y);
  case OP_DIVUI:
    return a / b;
  case OP_REMSI:
    return y == -1 ? 0 : (Bits)(x % y);
  case OP_REMUI:
    return a % b;
  case OP_ANDI:
    return a & b;
  case OP_ORI:
    return a | b;
  case OP_XORI:
    return a ^ b;
  case OP_SHLI:
    return b < width ? a << b : 0;
  case OP_SHRSI:
    return (Bits)(x >> (b < width ? b : 63));
  case OP_SHRUI:
    return b < width ? a >> b : 0;
  case OP_MAXSI:
    return x > y ? a : b;
  case OP_MINSI:
    return x < y ? a : b;
  case OP_MAXUI:
    return a > b ? a : b;
  case OP_MINUI:
    return a < b ? a : b;
  default:
    return (Bits)integer_power(x, y);
  }
}

bool evaluate(Operation operation, const Bits operands[3], Bits *result) {
  NpuType type = operation.type;
  OpKind kind = SCALAR_OPS[operation.op].kind;
  if (kind == KIND_DIVISION && operands[1] == 0)
    return false;
  if (operation.op == OP_SELECT)
    *result = operands[operands[0] ? 1 : 2];
  else if (kind == KIND_COMPARISON)
    *result = compare(operation, operands[0], operands[1]);
  else if (kind == KIND_CAST)
    *result = cast(operation, operands[0]);
  else if (is_float(type))
    *result = bits_of_double(type, float_arithmetic(operation, bits_to_double(type, operands[0]),
                                                    bits_to_double(type, operands[1]),
                                                    bits_to_double(type, operands[2])));
  else
    *result =
        bits_of_integer(type, (int64_t)integer_arithmetic(operation, operands[0], operands[1]));
  return true;
}
