// Calls a function that stock MLIR compiled, and serves its callbacks. An error jumps straight
// out, so every allocation of a call is on a list.
#include "reference/stock.h"

#include "backend/cpu/memory.h"
#include "backend/cpu/tensors.h"

#include <setjmp.h>
#include <stdlib.h>

typedef struct Allocation {
  _Alignas(64) struct Allocation *next;
  struct Allocation *previous;
} Allocation;

typedef struct {
  Allocation live;
  const StockProgram *program;
  const char *where, *error;
  jmp_buf exit;
} Call;

static _Thread_local Call *current;

static _Noreturn void leave(const char *where, const char *error) {
  current->where = where;
  current->error = error;
  longjmp(current->exit, 1);
}

static void *allocate(size_t bytes) {
  size_t total = bytes + sizeof(Allocation);
  Allocation *block = bytes > PTRDIFF_MAX / 2       ? NULL
                      : current->program->uses_pool ? memory_allocate(total)
                                                    : memory_allocate_plainly(total);
  if (!block)
    leave("", "out of memory");
  *block = (Allocation){current->live.next, &current->live};
  block->next->previous = current->live.next = block;
  return block + 1;
}

static Allocation *unlink_block(void *data) {
  Allocation *block = (Allocation *)data - 1;
  block->previous->next = block->next;
  block->next->previous = block->previous;
  return block;
}

static void deallocate(void *data) {
  if (data)
    npuRelease(unlink_block(data));
}

static void check(int64_t site, int64_t holds) {
  if (!holds)
    leave(current->program->sites.items[site].where, current->program->sites.items[site].message);
}

static void check_stack(int64_t site) { check(site, stack_has_room()); }

// Reads the address, offset, sizes and strides of a memref, and returns the words after them.
static const int64_t *read_memref(const int64_t *words, NpuType type, int rank, NpuTensor *tensor) {
  tensor->data = (void *)(words[0] + words[1] * TYPES[type].bytes);
  tensor->type = type;
  tensor->rank = rank;
  for (int dim = 0; dim < rank; dim++) {
    tensor->sizes[dim] = words[2 + dim];
    tensor->strides[dim] = words[2 + rank + dim];
  }
  return words + 2 + 2 * (ptrdiff_t)rank;
}

static void launch(int64_t number, const int64_t *words) {
  const Site *site = &current->program->sites.items[number];
  NpuTensor tensors[site->ranks.count];
  const NpuTensor *operands[site->ranks.count];
  for (int i = 0; i < site->ranks.count; i++) {
    NpuType type =
        site->product ? site->product->operands[i].type : loop_operand(site->kernel->loop, i)->type;
    if (site->ranks.items[i] < 0)
      tensors[i] = (NpuTensor){.data = (void *)words++, .type = type};
    else
      words = read_memref(words, type, site->ranks.items[i], &tensors[i]);
    operands[i] = &tensors[i];
  }
  const char *error = site->product ? product_run(site->product, operands)
                                    : cpu_launch(site->kernel, operands, true);
  if (error)
    leave(site->where, error);
}

typedef struct {
  int64_t rank;
  const int64_t *descriptor;
} UnrankedMemRef;

static void copy_memref(int64_t bytes, const UnrankedMemRef *from, const UnrankedMemRef *to) {
  NpuType type = integer_type((int)(8 * bytes), false);
  NpuTensor source, destination;
  if (type == NPU_NO_TYPE || from->rank > NPU_MAX_RANK)
    leave("", "cannot copy a strided memref of this type or rank");
  read_memref(from->descriptor + 1, type, (int)from->rank, &source);
  read_memref(to->descriptor + 1, type, (int)to->rank, &destination);
  if (memcmp(source.sizes, destination.sizes, sizeof(int64_t) * (size_t)source.rank) != 0)
    leave("", "the tensor and its destination differ in size");
  tensor_copy(&destination, &source);
}

// GCC 12's runtime lacks these. A bf16 is returned in the low half of a vector register.
static float double_to_bf16(double value) {
  return (float)bits_to_double(NPU_F32, bits_of_double(NPU_BF16, value));
}
static float float_to_bf16(float value) { return double_to_bf16(value); }

void stock_register_callbacks(MlirExecutionEngine engine) {
  static const struct {
    const char *name;
    void *function;
  } callbacks[] = {{"_mlir_memref_to_llvm_alloc", (void *)allocate},
                   {"_mlir_memref_to_llvm_free", (void *)deallocate},
                   {"memrefCopy", (void *)copy_memref},
                   {"__truncsfbf2", (void *)float_to_bf16},
                   {"__truncdfbf2", (void *)double_to_bf16},
                   {LAUNCH_CALLBACK, (void *)launch},
                   {CHECK_CALLBACK, (void *)check},
                   {PERTURB_CALLBACK, (void *)perturb},
                   {STACK_CALLBACK, (void *)check_stack}};
  for (int i = 0; i < COUNT(callbacks); i++)
    mlirExecutionEngineRegisterSymbol(engine, ref(callbacks[i].name), callbacks[i].function);
}

typedef struct {
  int64_t words[3 + 2 * NPU_MAX_RANK];
  void *address; // Of `words`.
} Descriptor;

static void *pass_argument(const NpuParameter *parameter, const NpuTensor *given,
                           Descriptor *descriptor) {
  if (parameter->rank < 0)
    return given->data;
  NpuTensor tensor;
  tensor_assign(&tensor, given);
  if (!parameter->isMemRef && !tensor_is_dense(given)) {
    tensor.data = allocate((size_t)tensor_lay_out(&tensor, NULL));
    tensor_copy(&tensor, given);
  }
  int64_t offset = parameter->offset == DYNAMIC ? 0 : parameter->offset;
  descriptor->words[0] = descriptor->words[1] =
      (intptr_t)tensor.data - offset * TYPES[tensor.type].bytes;
  descriptor->words[2] = offset;
  if (!parameter->isMemRef)
    tensor_lay_out(&tensor, NULL);
  for (int dim = 0; dim < tensor.rank; dim++) {
    descriptor->words[3 + dim] = tensor.sizes[dim];
    descriptor->words[3 + tensor.rank + dim] = tensor.strides[dim];
  }
  descriptor->address = descriptor->words;
  return (void *)&descriptor->address;
}

static bool is_live(const void *data) {
  for (const Allocation *block = current->live.next; block != &current->live; block = block->next)
    if (block + 1 == data)
      return true;
  return false;
}

// The results lie as in a C struct. Each ends up in a listed allocation of its own.
static void read_results(const NpuSignature *signature, char *packed, NpuTensor *results) {
  size_t at = 0;
  for (int i = 0; i < signature->resultCount; i++) {
    const NpuParameter *parameter = &signature->results[i];
    size_t alignment = parameter->rank < 0 ? (size_t)TYPES[parameter->type].bytes : sizeof(int64_t);
    at = (at + alignment - 1) / alignment * alignment;
    NpuTensor *result = &results[i], returned;
    result->owner = NULL;
    result->data = packed + at;
    result->type = parameter->type;
    result->rank = 0;
    if (parameter->type == NPU_BOOL && parameter->rank < 0)
      packed[at] &= 1;
    if (parameter->rank >= 0) {
      read_memref((const int64_t *)(packed + at) + 1, parameter->type, parameter->rank, result);
      result->owner = *(void **)(packed + at);
    }
    at += parameter->rank < 0 ? alignment : sizeof(int64_t) * (size_t)(3 + 2 * parameter->rank);
    bool is_own = result->owner && is_live(result->owner) && tensor_is_dense(result);
    for (int before = 0; before < i; before++)
      is_own &= results[before].owner != result->owner;
    if (is_own)
      continue;
    tensor_assign(&returned, result);
    result->data = result->owner = allocate((size_t)tensor_lay_out(result, NULL));
    tensor_copy(result, &returned);
  }
}

static void invoke(const StockProgram *program, const NpuSignature *signature,
                   const NpuTensor *arguments, NpuTensor *results) {
  Descriptor descriptors[signature->argumentCount + 1], packed[signature->resultCount + 1];
  void *slots[signature->argumentCount + 2], *packed_address = packed;
  bool returns_scalar = signature->resultCount == 1 && signature->results[0].rank < 0;
  int count = 0;
  if (signature->resultCount && !returns_scalar)
    slots[count++] = (void *)&packed_address;
  for (int i = 0; i < signature->argumentCount; i++)
    slots[count++] = pass_argument(&signature->arguments[i], &arguments[i], &descriptors[i]);
  slots[count] = packed;
  program->entry(slots);
  read_results(signature, (char *)packed, results);
  for (int i = 0; i < signature->resultCount; i++)
    results[i].owner = unlink_block(results[i].owner);
}

bool stock_run(const StockProgram *program, const NpuSignature *signature,
               const NpuTensor *arguments, NpuTensor *results, char **message) {
  static _Thread_local Call call;
  call.program = program;
  call.error = NULL;
  call.live = (Allocation){&call.live, &call.live};
  current = &call;
  if (!setjmp(call.exit))
    invoke(program, signature, arguments, results);
  while (call.live.next != &call.live)
    deallocate(call.live.next + 1);
  if (call.error)
    *message = error_message(call.where, "%s", call.error);
  return !call.error;
}
