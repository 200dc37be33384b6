// The element types, and numbers of those types.
#ifndef NPU_SUPPORT_TYPES_H
#define NPU_SUPPORT_TYPES_H

#include "mlir-c/IR.h"
#include "npu/Tensor.h"

typedef enum { CATEGORY_BOOL, CATEGORY_INTEGER, CATEGORY_FLOAT } Category;

typedef struct {
  const char *name;
  int bits, bytes;
  Category category;
  bool is_unsigned;
  NpuType signless;
  double largest, epsilon;
} TypeInfo;

extern const TypeInfo TYPES[NPU_NO_TYPE + 1];

typedef uint32_t TypeSet;
static inline TypeSet type_bit(NpuType type) { return 1U << type; }
static inline bool type_in(TypeSet set, NpuType type) { return (set & type_bit(type)) != 0; }

static inline bool is_float(NpuType type) { return TYPES[type].category == CATEGORY_FLOAT; }
static inline bool is_half(NpuType type) { return type == NPU_F16 || type == NPU_BF16; }
// A body holds one as the i8 of its bits, as it does an unsigned integer.
static inline bool is_fp8(NpuType type) { return type == NPU_F8E4M3FN || type == NPU_F8E5M2; }
static inline NpuType compute_type(NpuType type) { return is_half(type) ? NPU_F32 : type; }

// These give NPU_NO_TYPE for any type that is not in the table.
NpuType type_named(const char *name);
NpuType element_type(MlirType scalar_or_shaped);
NpuType type_of(MlirValue value);
NpuType integer_type(int bits, bool is_unsigned);

MlirType mlir_type(MlirContext context, NpuType type);

// A number as it lies in memory, in the low bits.
typedef uint64_t Bits;

Bits bits_of_double(NpuType type, double value);
Bits bits_of_integer(NpuType type, int64_t value);
double bits_to_double(NpuType type, Bits bits);
int64_t bits_to_signed(NpuType type, Bits bits);
// The number's value, whatever its category.
double bits_value(NpuType type, Bits bits);
Bits bits_load(NpuType type, const void *address);
void bits_store(NpuType type, void *address, Bits bits);

MlirAttribute bits_to_attribute(MlirContext context, NpuType type, Bits bits);
Bits bits_of_attribute(MlirAttribute number);

#endif
