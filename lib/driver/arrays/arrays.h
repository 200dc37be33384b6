// Files of arrays: NumPy's .npy and .npz, and safetensors. Each function prints its own error.
#ifndef NPU_DRIVER_ARRAYS_ARRAYS_H
#define NPU_DRIVER_ARRAYS_ARRAYS_H

#include "driver/command.h"
#include "support/types.h"

typedef struct {
  const char *name;  // Its key in a file of several.
  const char *label; // For messages: the file, and the key.
  NpuTensor tensor;
} Array;

typedef VEC(Array) Arrays;

typedef struct {
  const char *extension;
  bool holds_several, keeps_order;
  // The arrays may point into `contents`, and may change it.
  bool (*read)(Arena *arena, const char *path, MlirStringRef contents, Arrays *arrays);
  void (*write)(Arrays arrays, Text *contents);
} ArrayFormat;

extern const ArrayFormat NPY, NPZ, SAFETENSORS;

// By the path's extension; NULL for any other.
const ArrayFormat *array_format(const char *path);
// Appends the file's arrays, in the order in which they become arguments.
bool read_arrays(Arena *arena, const char *path, Arrays *arrays);
bool write_arrays(const char *path, const NpuTensor *tensors, int count);

// For the formats. `tensor` has its type and sizes, and `order` is as for tensor_lay_out.
bool take_elements(Arena *arena, Array *array, const int *order, MlirStringRef bytes);
size_t element_bytes(const NpuTensor *tensor);
// Appends them in row-major order.
void append_elements(Text *text, const NpuTensor *tensor);
bool parse_npy(Arena *arena, MlirStringRef contents, Array *array);
void append_npy(Text *text, const NpuTensor *tensor);

#endif
