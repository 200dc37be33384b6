#include "support/types.h"

#include "mlir-c/BuiltinAttributes.h"
#include "mlir-c/BuiltinTypes.h"
#include "support/arena.h"
#include "support/glue.h"

#include <float.h>
#include <math.h>
#include <string.h>
#include <strings.h>

const TypeInfo TYPES[] = {
    [NPU_BOOL] = {"i1", 1, 1, CATEGORY_BOOL, true, NPU_BOOL, 1, 0},
    [NPU_I8] = {"i8", 8, 1, CATEGORY_INTEGER, false, NPU_I8, INT8_MAX, 0},
    [NPU_I16] = {"i16", 16, 2, CATEGORY_INTEGER, false, NPU_I16, INT16_MAX, 0},
    [NPU_I32] = {"i32", 32, 4, CATEGORY_INTEGER, false, NPU_I32, INT32_MAX, 0},
    [NPU_I64] = {"i64", 64, 8, CATEGORY_INTEGER, false, NPU_I64, 0x1p63, 0},
    [NPU_U8] = {"ui8", 8, 1, CATEGORY_INTEGER, true, NPU_I8, UINT8_MAX, 0},
    [NPU_U16] = {"ui16", 16, 2, CATEGORY_INTEGER, true, NPU_I16, UINT16_MAX, 0},
    [NPU_U32] = {"ui32", 32, 4, CATEGORY_INTEGER, true, NPU_I32, UINT32_MAX, 0},
    [NPU_U64] = {"ui64", 64, 8, CATEGORY_INTEGER, true, NPU_I64, 0x1p64, 0},
    [NPU_INDEX] = {"index", 64, 8, CATEGORY_INTEGER, false, NPU_INDEX, 0x1p63, 0},
    [NPU_F16] = {"f16", 16, 2, CATEGORY_FLOAT, false, NPU_F16, 65504, 0x1p-10},
    [NPU_BF16] = {"bf16", 16, 2, CATEGORY_FLOAT, false, NPU_BF16, 0x1.fep127, 0x1p-7},
    [NPU_F32] = {"f32", 32, 4, CATEGORY_FLOAT, false, NPU_F32, FLT_MAX, FLT_EPSILON},
    [NPU_F64] = {"f64", 64, 8, CATEGORY_FLOAT, false, NPU_F64, DBL_MAX, DBL_EPSILON},
    [NPU_F8E4M3FN] = {"f8E4M3FN", 8, 1, CATEGORY_FLOAT, false, NPU_I8, 448, 0x1p-3},
    [NPU_F8E5M2] = {"f8E5M2", 8, 1, CATEGORY_FLOAT, false, NPU_I8, 57344, 0x1p-2},
    [NPU_NO_TYPE] = {"an unknown type", 64, 8, CATEGORY_INTEGER, false, NPU_NO_TYPE, 0, 0},
};

NpuType type_named(const char *name) {
  NpuType type = NPU_BOOL;
  while (type < NPU_NO_TYPE && strcasecmp(TYPES[type].name, name) != 0)
    type++;
  return type;
}

NpuType integer_type(int bits, bool is_unsigned) {
  if (bits == 1)
    return is_unsigned ? NPU_NO_TYPE : NPU_BOOL;
  for (NpuType type = NPU_I8; type <= NPU_U64; type++)
    if (TYPES[type].bits == bits && TYPES[type].is_unsigned == is_unsigned)
      return type;
  return NPU_NO_TYPE;
}

static NpuType scalar_type(MlirType type) {
  if (mlirTypeIsAF32(type))
    return NPU_F32;
  if (mlirTypeIsAInteger(type))
    return mlirIntegerTypeIsSigned(type)
               ? NPU_NO_TYPE
               : integer_type((int)mlirIntegerTypeGetWidth(type), mlirIntegerTypeIsUnsigned(type));
  return mlirTypeIsAIndex(type)          ? NPU_INDEX
         : mlirTypeIsAF16(type)          ? NPU_F16
         : mlirTypeIsABF16(type)         ? NPU_BF16
         : mlirTypeIsAF64(type)          ? NPU_F64
         : mlirTypeIsAFloat8E4M3FN(type) ? NPU_F8E4M3FN
         : mlirTypeIsAFloat8E5M2(type)   ? NPU_F8E5M2
                                         : NPU_NO_TYPE;
}

NpuType element_type(MlirType type) { return scalar_type(glue_element_type(type)); }

NpuType type_of(MlirValue value) { return element_type(mlirValueGetType(value)); }

MlirType mlir_type(MlirContext context, NpuType type) {
  switch (type) {
  case NPU_INDEX:
    return mlirIndexTypeGet(context);
  case NPU_F16:
    return mlirF16TypeGet(context);
  case NPU_BF16:
    return mlirBF16TypeGet(context);
  case NPU_F32:
    return mlirF32TypeGet(context);
  case NPU_F64:
    return mlirF64TypeGet(context);
  case NPU_F8E4M3FN:
    return mlirFloat8E4M3FNTypeGet(context);
  case NPU_F8E5M2:
    return mlirFloat8E5M2TypeGet(context);
  default:
    return TYPES[type].signless == type
               ? mlirIntegerTypeGet(context, (unsigned)TYPES[type].bits)
               : mlirIntegerTypeUnsignedGet(context, (unsigned)TYPES[type].bits);
  }
}

typedef union {
  Bits bits;
  double f64;
  float f32;
  _Float16 f16;
} Number;

// Rounds once, to nearest even; going through f32 would round twice.
static double round_to_bf16(double value) {
  if (!isfinite(value) || value == 0)
    return value;
  int unit = (ilogb(value) < -126 ? -126 : ilogb(value)) - 7;
  return ldexp(nearbyint(ldexp(value, -unit)), unit);
}

enum { FP8_SIGN = 0x80, FP8_NAN = 0x7F, E5M2_INFINITY = 0x7C };

// Codes rise with their values, by one for each unit in the last place. Rounds to nearest even.
static Bits fp8_of_double(NpuType type, double value) {
  int fraction = type == NPU_F8E5M2 ? 2 : 3, least = type == NPU_F8E5M2 ? -14 : -6;
  double size = fmin(fabs(value), 2 * TYPES[type].largest);
  int exponent = size < ldexp(1, least) ? least : ilogb(size);
  int64_t code = ((exponent - least) << fraction) + lrint(ldexp(size, fraction - exponent));
  code = isnan(value) ? FP8_NAN : min64(code, type == NPU_F8E5M2 ? E5M2_INFINITY : FP8_NAN);
  return (Bits)code | (signbit(value) ? FP8_SIGN : 0);
}

static double fp8_to_double(NpuType type, Bits bits) {
  if (type == NPU_F8E5M2) // It is the upper half of an f16.
    return (double)(Number){bits << 8}.f16;
  int exponent = (int)(bits >> 3 & 15), fraction = (int)(bits & 7);
  double size = exponent ? ldexp(8 + fraction, exponent - 10) : ldexp(fraction, -9);
  return (bits & FP8_NAN) == FP8_NAN ? NAN : copysign(size, bits & FP8_SIGN ? -1 : 1);
}

Bits bits_of_double(NpuType type, double value) {
  if (is_fp8(type))
    return fp8_of_double(type, value);
  Number number = {0};
  if (type == NPU_F64)
    number.f64 = value;
  else if (type == NPU_F16)
    number.f16 = (_Float16)value;
  else
    number.f32 = (float)(type == NPU_BF16 ? round_to_bf16(value) : value);
  return type == NPU_BF16 ? number.bits >> 16 : number.bits;
}

double bits_to_double(NpuType type, Bits bits) {
  if (is_fp8(type))
    return fp8_to_double(type, bits);
  Number number = {type == NPU_BF16 ? bits << 16 : bits};
  return type == NPU_F64 ? number.f64 : type == NPU_F16 ? (double)number.f16 : (double)number.f32;
}

Bits bits_of_integer(NpuType type, int64_t value) {
  return (Bits)value & (~(Bits)0 >> (64 - TYPES[type].bits));
}

int64_t bits_to_signed(NpuType type, Bits bits) {
  int unused = 64 - TYPES[type].bits;
  return (int64_t)(bits << unused) >> unused;
}

double bits_value(NpuType type, Bits bits) {
  if (is_float(type))
    return bits_to_double(type, bits);
  return TYPES[type].is_unsigned ? (double)bits : (double)bits_to_signed(type, bits);
}

Bits bits_load(NpuType type, const void *address) {
  Bits bits = 0;
  memcpy(&bits, address, (size_t)TYPES[type].bytes);
  return type == NPU_BOOL ? bits != 0 : bits;
}

void bits_store(NpuType type, void *address, Bits bits) {
  memcpy(address, &bits, (size_t)TYPES[type].bytes);
}

MlirAttribute bits_to_attribute(MlirContext context, NpuType type, Bits bits) {
  if (is_float(type))
    return mlirFloatAttrDoubleGet(context, mlir_type(context, type), bits_to_double(type, bits));
  return mlirIntegerAttrGet(mlir_type(context, type),
                            TYPES[type].is_unsigned ? (int64_t)bits : bits_to_signed(type, bits));
}

Bits bits_of_attribute(MlirAttribute number) {
  NpuType type = element_type(mlirAttributeGetType(number));
  if (is_float(type))
    return bits_of_double(type, mlirFloatAttrGetValueDouble(number));
  return TYPES[type].signless == type ? bits_of_integer(type, mlirIntegerAttrGetValueInt(number))
                                      : mlirIntegerAttrGetValueUInt(number);
}
