#include "backend/cpu/jit.h"

#include "backend/cpu/cache.h"
#include "backend/cpu/code_memory.h"
#include "backend/cpu/settings.h"
#include "support/host.h"

#include "llvm-c/Core.h"
#include "llvm-c/LLJIT.h"
#include "llvm-c/Target.h"
#include "llvm-c/TargetMachine.h"
#include <dlfcn.h>
#include <fenv.h>
#include <gnu/libc-version.h>
#include <inttypes.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>
#include <strings.h>

// glibc has vector math for Arm only from 2.38 on. SLEEF has the same functions by the same names.
#define VECTOR_LIBRARY (HOST_IS_ARM ? "libsleefgnuabi.so.3" : "libmvec.so.1")

typedef struct {
  MlirStringRef key;
  CpuFunction *function;
} Compiled;

// Code stays for the life of the process, since equal kernels share it.
static struct {
  pthread_mutex_t lock;
  pthread_once_t once;
  Arena arena;
  CpuFeatures features;
  const char *cpu, *cpu_flags;
  Text identity; // All but the kernel that its code depends on.
  LLVMTargetMachineRef machine;
  LLVMOrcLLJITRef linker;
  Map compiled;
  int64_t compile_count, load_count;
} jit = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_ONCE_INIT};

static int append_build_id(struct dl_phdr_info *library, size_t size, void *own_base) {
  (void)size;
  for (int i = 0; library->dlpi_addr == (uintptr_t)own_base && i < library->dlpi_phnum; i++)
    if (library->dlpi_phdr[i].p_type == PT_NOTE)
      text_append(&jit.identity, (const char *)own_base + library->dlpi_phdr[i].p_vaddr,
                  library->dlpi_phdr[i].p_memsz);
  return 0;
}

static void lock(void) { pthread_mutex_lock(&jit.lock); }
static void unlock(void) { pthread_mutex_unlock(&jit.lock); }

static const char *take_message(char *message) {
  const char *copy = format(&jit.arena, "%s", message);
  LLVMDisposeMessage(message);
  return copy;
}

// NPU_MLIR_CPU makes this CPU play an older one.
static void choose_cpu(void) {
  static const struct {
    const char *name, *flags, *needs;
  } levels[] = {
      {"x86-64", "", "+sse2"}, {"x86-64-v2", "", "+sse4.2"}, {"x86-64-v3", "+avx2", "+avx2"}};
  jit.cpu = take_message(LLVMGetHostCPUName());
  jit.cpu_flags = take_message(LLVMGetHostCPUFeatures());
  const char *wanted = setting_read(&jit.arena, "NPU_MLIR_CPU");
  if (!wanted)
    return;
  for (int i = 0; i < COUNT(levels); i++)
    if (strcasecmp(wanted, levels[i].name) == 0 && strstr(jit.cpu_flags, levels[i].needs)) {
      jit.cpu = levels[i].name;
      jit.cpu_flags = levels[i].flags;
      return;
    }
  setting_ignore("NPU_MLIR_CPU", wanted,
                 "a level that this CPU has (x86-64, x86-64-v2, x86-64-v3)");
}

static CpuFeatures features_of(const char *flags) {
  if (HOST_IS_ARM)
    return (CpuFeatures){.vector_bytes = 16, .library_abi = 'n'};
  if (strstr(flags, "+avx512dq"))
    return (CpuFeatures){.vector_bytes = 64, .has_avx512 = true, .library_abi = 'e'};
  if (strstr(flags, "+avx2"))
    return (CpuFeatures){.vector_bytes = 32, .library_abi = 'd'};
  return (CpuFeatures){.vector_bytes = 16, .library_abi = 'b'};
}

static void detect_features(void) {
  choose_cpu();
  jit.features = features_of(jit.cpu_flags);
  void *library = jit.features.vector_library = dlopen(VECTOR_LIBRARY, RTLD_LAZY);
  if (!library)
    jit.features.library_abi = 0;

  unsigned major, minor, patch;
  LLVMGetVersion(&major, &minor, &patch);
  jit.identity = text_new(&jit.arena);
  text_print(&jit.identity, "%s %s glibc %s %d LLVM %u.%u.%u ", jit.cpu, jit.cpu_flags,
             gnu_get_libc_version(), library != NULL, major, minor, patch);
  Dl_info self;
  dladdr(&jit, &self);
  dl_iterate_phdr(append_build_id, self.dli_fbase);
  LLVMInitializeNativeTarget();
  LLVMInitializeNativeAsmPrinter();
  pthread_atfork(lock, unlock, unlock);
}

const CpuFeatures *cpu_features(void) {
  pthread_once(&jit.once, detect_features);
  return &jit.features;
}

static bool succeeds(LLVMErrorRef error) {
  if (error)
    LLVMConsumeError(error);
  return !error;
}

static LLVMTargetMachineRef create_machine(void) {
  const char *triple = take_message(LLVMGetDefaultTargetTriple());
  LLVMTargetRef target;
  if (LLVMGetTargetFromTriple(triple, &target, NULL))
    return NULL;
  return LLVMCreateTargetMachine(target, triple, jit.cpu, jit.cpu_flags, LLVMCodeGenLevelLess,
                                 LLVMRelocPIC, LLVMCodeModelSmall);
}

static LLVMOrcLLJITRef create_linker(void) {
  static const char *const libraries[] = {VECTOR_LIBRARY, "libm.so.6", "libgcc_s.so.1"};
  LLVMOrcLLJITRef linker = NULL;
  LLVMOrcLLJITBuilderRef builder = LLVMOrcCreateLLJITBuilder();
  LLVMOrcLLJITBuilderSetObjectLinkingLayerCreator(builder, code_memory_layer, NULL);
  if (!succeeds(LLVMOrcCreateLLJIT(&linker, builder)))
    return NULL;
  for (int i = 0; i < COUNT(libraries); i++) {
    LLVMOrcDefinitionGeneratorRef symbols;
    if (succeeds(LLVMOrcCreateDynamicLibrarySearchGeneratorForPath(&symbols, libraries[i], 0, NULL,
                                                                   NULL)))
      LLVMOrcJITDylibAddGenerator(LLVMOrcLLJITGetMainJITDylib(linker), symbols);
  }
  return linker;
}

// The IR is already in vectors and free of repeats, so it goes straight to the code generator.
static MlirStringRef compile(Arena *arena, const char *name, const Loop *loop, Widths widths,
                             const uint8_t *modes) {
  MlirStringRef object = {NULL, 0};
  if (!jit.machine && !(jit.machine = create_machine()))
    return object;
  LLVMContextRef context = LLVMContextCreate();
  LLVMModuleRef module = LLVMModuleCreateWithNameInContext("kernel", context);
  emit_cpu_kernel(module, name, &jit.features, loop, widths, modes);
  LLVMMemoryBufferRef buffer;
  char *error = NULL;
  if (!LLVMTargetMachineEmitToMemoryBuffer(jit.machine, module, LLVMObjectFile, &error, &buffer)) {
    object.length = LLVMGetBufferSize(buffer);
    object.data = arena_copy(arena, LLVMGetBufferStart(buffer), object.length);
    LLVMDisposeMemoryBuffer(buffer);
  }
  LLVMDisposeMessage(error);
  LLVMContextDispose(context);
  return object;
}

static CpuFunction *build(Arena *arena, MlirStringRef key, uint64_t hash, const Loop *loop,
                          Widths widths, const uint8_t *modes) {
  const char *name = format(arena, "npu_kernel_%016" PRIx64, hash);
  Text disk_key = text_new(arena);
  text_sink(text_ref(&jit.identity), &disk_key);
  text_sink(key, &disk_key);
  text_print(&disk_key, "%s", name);
  MlirStringRef object = cache_load(arena, text_ref(&disk_key));
  if (object.data) {
    jit.load_count++;
  } else if ((object = compile(arena, name, loop, widths, modes)).data) {
    jit.compile_count++;
    cache_store(text_ref(&disk_key), object);
  }
  LLVMOrcExecutorAddress address = 0;
  if (object.data && (jit.linker || (jit.linker = create_linker())) &&
      code_memory_reserve(object.length) &&
      succeeds(LLVMOrcLLJITAddObjectFile(
          jit.linker, LLVMOrcLLJITGetMainJITDylib(jit.linker),
          LLVMCreateMemoryBufferWithMemoryRangeCopy(object.data, object.length, name))))
    succeeds(LLVMOrcLLJITLookup(jit.linker, &address, name));
  return (CpuFunction *)address;
}

CpuFunction *jit_function(const Loop *loop, Widths widths, const uint8_t *modes, int count) {
  Arena arena = {0};
  Text key = text_new(&arena);
  loop_fingerprint(loop, false, &key);
  text_append(&key, modes, (size_t)count);
  text_append(&key, &widths, sizeof widths);
  cpu_features();
  lock();
  uint64_t hash = hash_bytes(key.data, key.length);
  const Compiled *known;
  while ((known = map_get(&jit.compiled, &jit, (intptr_t)hash)) &&
         !mlirStringRefEqual(known->key, text_ref(&key)))
    hash++;
  fenv_t callers_mode; // Code is shared and cached, so no flush-to-zero may reach its constants.
  fegetenv(&callers_mode);
  fesetenv(FE_DFL_ENV);
  CpuFunction *function =
      known ? known->function : build(&arena, text_ref(&key), hash, loop, widths, modes);
  fesetenv(&callers_mode);
  if (!known && function) {
    Compiled entry = {{arena_copy(&jit.arena, key.data, key.length), key.length}, function};
    map_put(&jit.arena, &jit.compiled, &jit, (intptr_t)hash,
            arena_copy(&jit.arena, &entry, sizeof entry));
  }
  unlock();
  arena_free(&arena);
  return function;
}

void jit_statistics(NpuStatistics *statistics) {
  lock();
  statistics->kernelsCompiled = jit.compile_count;
  statistics->kernelsLoaded = jit.load_count;
  unlock();
}
