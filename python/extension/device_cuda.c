#include "device_cuda.h"

#include <dlfcn.h>
#include <stddef.h>

_Thread_local bool cuda_overlaps;

// As cuda.h declares them. Each function returns 0 on success.
enum { PROGRAMMATIC_STREAM_SERIALIZATION = 6 };

typedef struct {
  int id, padding, value[16];
} LaunchAttribute;

typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  void *stream;
  const LaunchAttribute *attributes;
  unsigned attribute_count;
} LaunchConfig;

static struct {
  int (*device)(int *device, int ordinal);
  int (*retain_context)(void **context, int device);
  int (*current_context)(void **context);
  int (*push_context)(void *context);
  int (*pop_context)(void **context);
  int (*error_text)(int error, const char **text);
  int (*launch)(const LaunchConfig *config, void *function, void **parameters, void **extra);
} driver;

static bool load_driver(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  return library && (driver.device = dlsym(library, "cuDeviceGet")) &&
         (driver.retain_context = dlsym(library, "cuDevicePrimaryCtxRetain")) &&
         (driver.current_context = dlsym(library, "cuCtxGetCurrent")) &&
         (driver.push_context = dlsym(library, "cuCtxPushCurrent_v2")) &&
         (driver.pop_context = dlsym(library, "cuCtxPopCurrent_v2")) &&
         (driver.error_text = dlsym(library, "cuGetErrorString")) &&
         (driver.launch = dlsym(library, "cuLaunchKernelEx"));
}

void *cuda_context(int index) {
  int device;
  void *context;
  return (driver.launch || load_driver()) && !driver.device(&device, index) &&
                 !driver.retain_context(&context, device)
             ? context
             : NULL;
}

const char *cuda_launch(void *context, const CudaKernel *kernel, void *stream, void **parameters) {
  void *current = NULL;
  // The thread may be on another device, or on none yet.
  bool switches = driver.current_context(&current) || current != context;
  int error = switches ? driver.push_context(context) : 0;
  if (!error) {
    static const LaunchAttribute overlap = {PROGRAMMATIC_STREAM_SERIALIZATION, 0, {1}};
    LaunchConfig config = {{(unsigned)kernel->blocks, 1, 1},
                           {(unsigned)kernel->threads, 1, 1},
                           (unsigned)kernel->shared_bytes,
                           stream,
                           &overlap,
                           cuda_overlaps};
    error = driver.launch(&config, (void *)kernel->function, parameters, NULL);
    if (switches)
      driver.pop_context(&current);
  }
  const char *text = NULL;
  return !error ? NULL : driver.error_text(error, &text) ? "unknown error" : text;
}
