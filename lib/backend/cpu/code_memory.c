// Linux allows a process about 65,000 mappings, and counts neighbouring pages with equal rights as
// one. So kernels follow each other in a large slab, with their constants beside their code: the
// front of the slab is executable and the rest writable. No page is ever both.
#include "backend/cpu/code_memory.h"

#include "support/invariant.h"

#include "llvm-c/OrcEE.h"
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SLAB_BYTES = 16 << 20 };

static struct {
  uint8_t *writable, *next, *end;
} slab;

static uint8_t *align_up(uint8_t *address, size_t alignment) {
  return address + -(uintptr_t)address % alignment;
}

bool code_memory_reserve(size_t object_bytes) {
  // Linking adds at most a stub and a table entry for each relocation, and each section's padding.
  size_t needed = 2 * object_bytes + (size_t)getpagesize();
  if ((uintptr_t)slab.end - (uintptr_t)slab.next >= needed)
    return true;
  size_t bytes = (needed / SLAB_BYTES + 1) * SLAB_BYTES;
  uint8_t *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED)
    return false;
  slab.writable = slab.next = start;
  slab.end = start + bytes;
  return true;
}

static uint8_t *allocate_code(void *unused, uintptr_t bytes, unsigned alignment, unsigned section,
                              const char *name) {
  (void)unused, (void)section, (void)name;
  uint8_t *start = align_up(slab.next, alignment ? alignment : 1);
  slab.next = start + bytes;
  INVARIANT(slab.next <= slab.end, "room was reserved for the whole object");
  return start;
}

// The only section that is not read-only is the table of addresses, which is final once linked.
static uint8_t *allocate_data(void *unused, uintptr_t bytes, unsigned alignment, unsigned section,
                              const char *name, LLVMBool is_read_only) {
  (void)is_read_only;
  return allocate_code(unused, bytes, alignment, section, name);
}

static LLVMBool make_executable(void *unused, char **error) {
  (void)unused;
  uint8_t *start = slab.writable;
  __builtin___clear_cache((char *)start, (char *)slab.next);
  slab.writable = slab.next = align_up(slab.next, (size_t)getpagesize());
  if (mprotect(start, (size_t)(slab.next - start), PROT_READ | PROT_EXEC) == 0)
    return false;
  *error = strdup("the system does not let this process make memory executable");
  return true;
}

static void *no_context(void *unused) { return unused; }
static void keep(void *unused) { (void)unused; }

LLVMOrcObjectLayerRef code_memory_layer(void *unused, LLVMOrcExecutionSessionRef session,
                                        const char *triple) {
  (void)triple;
  return LLVMOrcCreateRTDyldObjectLinkingLayerWithMCJITMemoryManagerLikeCallbacks(
      session, unused, no_context, keep, allocate_code, allocate_data, make_executable, keep);
}
