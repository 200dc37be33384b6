// The processor that this build runs on, as a constant, so that the code for each is always
// checked.
#ifndef NPU_SUPPORT_HOST_H
#define NPU_SUPPORT_HOST_H

#ifdef __aarch64__
enum { HOST_IS_ARM = 1 };
#else
enum { HOST_IS_ARM = 0 };
#endif

#endif
