#include "driver/run.h"

#include "backend/cpu/memory.h"
#include "backend/cpu/tensors.h"
#include "runtime/literal.h"
#include "runtime/session.h"

#include <inttypes.h>
#include <stdlib.h>

enum { SEEDED_SIZE = 67, SEEDED_INTEGER_LIMIT = 100 };

static bool has_layout(const NpuParameter *parameter) {
  for (int dim = 0; parameter->isStrided && dim < parameter->rank; dim++)
    if (parameter->strides[dim] != DYNAMIC)
      return true;
  return false;
}

// `tensor` has its type and sizes.
static bool allocate_for(const NpuParameter *parameter, NpuTensor *tensor) {
  if (!has_layout(parameter) || tensor->rank != parameter->rank)
    return tensor_allocate(tensor) || complain("out of memory for an argument");
  int64_t below = 0, above = 1, bytes = TYPES[tensor->type].bytes;
  for (int known = 1; known >= 0; known--)
    for (int dim = tensor->rank; dim-- > 0;)
      if ((parameter->strides[dim] != DYNAMIC) == known) {
        int64_t stride = tensor->strides[dim] = known ? parameter->strides[dim] : below + above;
        *(stride < 0 ? &below : &above) += llabs(stride) * max64(tensor->sizes[dim] - 1, 0);
      }
  tensor->owner = memory_allocate((size_t)((below + above) * bytes));
  if (!tensor->owner)
    return complain("out of memory for an argument");
  tensor->data = (char *)tensor->owner + below * bytes;
  return true;
}

static bool copy_argument(const NpuParameter *parameter, const NpuTensor *from, NpuTensor *to) {
  *to = *from;
  to->owner = NULL;
  if (!allocate_for(parameter, to))
    return false;
  tensor_copy(to, from);
  return true;
}

bool copy_arguments(Arena *arena, const NpuSignature *signature, Tensors from, Tensors *to) {
  *to = (Tensors){from.count, NEW(arena, NpuTensor, from.count)};
  for (int i = 0; i < from.count; i++)
    if (!copy_argument(&signature->arguments[i], &from.tensors[i], &to->tensors[i]))
      return false;
  return true;
}

void release_tensors(Tensors tensors) {
  for (int i = 0; i < tensors.count; i++)
    npuRelease(tensors.tensors[i].owner);
}

static bool parse_argument(Arena *arena, const char *literal, int position,
                           const NpuParameter *parameter, NpuTensor *argument) {
  Session session;
  NpuTensor parsed;
  char *messages;
  session_open(&session, &(NpuSource){.data = ""});
  MlirAttribute attribute = mlirAttributeParseGet(session.context, ref(literal));
  bool ok = attribute.ptr && tensor_of_attribute(arena, attribute, &parsed);
  bool is_scalar = ok && type_rank(mlirAttributeGetType(attribute)) < 0;
  session_close(&session, &messages);
  const char *cause = messages ? strstr(messages, "error: ") : NULL;
  if (!ok)
    complain("--input %d is not a literal such as `dense<[1.0, 2.0]> : tensor<2xf32>` or `0.5 : "
             "f64`%s%.*s",
             position + 1, cause ? ": " : "",
             cause ? (int)strcspn(cause + strlen("error: "), "\n") : 0,
             cause ? cause + strlen("error: ") : "");
  else if (!is_scalar && parameter->rank < 0)
    ok = complain("--input %d must be a scalar of type %s, not a tensor", position + 1,
                  TYPES[parameter->type].name);
  free(messages);
  return ok && copy_argument(parameter, &parsed, argument);
}

// SplitMix64.
static uint64_t next_random(uint64_t *state) {
  uint64_t bits = *state += 0x9E3779B97F4A7C15U;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
  return bits ^ (bits >> 31);
}

static Bits random_number(NpuType type, uint64_t *state, int64_t index_limit) {
  uint64_t bits = next_random(state) >> 11;
  if (is_float(type))
    return bits_of_double(type, (double)bits * 0x1p-52 - 1);
  if (type == NPU_BOOL)
    return bits & 1;
  // Where none is an index, none is 0 either, since it may be a divisor.
  return index_limit ? bits % (uint64_t)min64(index_limit, SEEDED_INTEGER_LIMIT)
                     : 1 + bits % (SEEDED_INTEGER_LIMIT - 1);
}

static bool seed_argument(const NpuParameter *parameter, int64_t size, uint64_t *state,
                          int64_t index_limit, NpuTensor *argument) {
  NpuTensor dense = {.type = parameter->type, .rank = (int)max64(parameter->rank, 0)};
  for (int dim = 0; dim < dense.rank; dim++)
    dense.sizes[dim] = parameter->sizes[dim] == DYNAMIC ? size : parameter->sizes[dim];
  if (!tensor_allocate(&dense))
    return complain("out of memory for an argument");
  bool is_size = parameter->rank < 0 && parameter->type == NPU_INDEX && !index_limit;
  for (int64_t i = 0, count = tensor_elements(&dense); i < count; i++)
    bits_store(dense.type, (char *)dense.data + i * TYPES[dense.type].bytes,
               is_size ? (Bits)size : random_number(dense.type, state, index_limit));
  if (!has_layout(parameter)) {
    *argument = dense;
    return true;
  }
  bool ok = copy_argument(parameter, &dense, argument);
  npuRelease(dense.owner);
  return ok;
}

bool make_arguments(Arena *arena, const NpuSignature *signature, Literals literals,
                    const uint64_t *seed, const Survey *survey, Tensors *arguments) {
  int count = signature->argumentCount;
  if (literals.count > count || (literals.count < count && !seed))
    return complain("the function takes %d arguments, but --input gives %d%s", count,
                    literals.count,
                    literals.count < count ? "; add --seed N to fill the rest" : "");
  *arguments = (Tensors){count, NEW(arena, NpuTensor, count)};
  uint64_t state = seed ? *seed : 0;
  int64_t size = DYNAMIC; // Every seeded `?` takes the first given one's size.
  for (int i = 0; i < literals.count; i++) {
    const NpuParameter *parameter = &signature->arguments[i];
    if (!parse_argument(arena, literals.items[i], i, parameter, &arguments->tensors[i]))
      return false;
    for (int dim = 0; dim < min64(parameter->rank, arguments->tensors[i].rank); dim++)
      if (size == DYNAMIC && parameter->sizes[dim] == DYNAMIC)
        size = arguments->tensors[i].sizes[dim];
  }
  size = size == DYNAMIC ? SEEDED_SIZE : size;
  int64_t index_limit = survey->index_limit == INT32_MAX ? max64(size, 1) : survey->index_limit;
  for (int i = literals.count; i < count; i++)
    if (!seed_argument(&signature->arguments[i], size, &state, index_limit, &arguments->tensors[i]))
      return false;
  return true;
}
