// The values that compiled functions take and return.
#ifndef NPU_TENSOR_H
#define NPU_TENSOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define NPU_API __attribute__((visibility("default")))

enum { NPU_MAX_RANK = 16 };

typedef enum {
  NPU_BOOL, // One byte, 0 or 1.
  NPU_I8,
  NPU_I16,
  NPU_I32,
  NPU_I64,
  NPU_U8,
  NPU_U16,
  NPU_U32,
  NPU_U64,
  NPU_INDEX,
  NPU_F16,
  NPU_BF16,
  NPU_F32,
  NPU_F64,
  NPU_F8E4M3FN, // These two are only stored, and converted.
  NPU_F8E5M2,
  NPU_NO_TYPE,
} NpuType;

NPU_API int npuTypeBytes(NpuType type);

// A strided view of memory. A scalar is a tensor of rank 0.
typedef struct {
  void *data;
  void *owner; // For results: what the allocator gave, or NULL if the memory is not the caller's.
  NpuType type;
  int rank;
  int64_t sizes[NPU_MAX_RANK];
  int64_t strides[NPU_MAX_RANK]; // In elements.
} NpuTensor;

#ifdef __cplusplus
}
#endif

#endif
