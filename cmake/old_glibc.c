// LLVM and libstdc++ call arc4random if they were built with glibc 2.36 or later. With this one,
// which libNPU does not export, they load with glibc 2.34.
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

uint32_t arc4random(void) {
  uint32_t number;
  if (getentropy(&number, sizeof number) != 0)
    abort(); // As glibc's does.
  return number;
}
