#include "driver/run.h"

#include "backend/cpu/memory.h"
#include "backend/cpu/tensors.h"
#include "driver/arrays/arrays.h"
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
             "f64`, nor a .npy, .npz or .safetensors file%s%.*s",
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

static const char *shape_text(Arena *arena, NpuType type, int rank, const int64_t *sizes) {
  Text text = text_new(arena);
  for (int dim = 0; dim < rank; dim++)
    if (sizes[dim] == DYNAMIC)
      text_print(&text, "?x");
    else
      text_print(&text, "%" PRId64 "x", sizes[dim]);
  text_print(&text, "%s", TYPES[type].name);
  return text.data;
}

static bool take_array(Arena *arena, const Array *array, int position,
                       const NpuParameter *parameter, NpuTensor *argument) {
  const NpuTensor *given = &array->tensor;
  NpuType type = parameter->type == NPU_INDEX ? NPU_I64 : parameter->type;
  bool fits = given->type == type && given->rank == max64(parameter->rank, 0);
  for (int dim = 0; fits && dim < given->rank; dim++)
    fits = parameter->sizes[dim] == DYNAMIC || parameter->sizes[dim] == given->sizes[dim];
  if (!fits)
    return complain("%s holds %s, but argument %d is %s", array->label,
                    shape_text(arena, given->type, given->rank, given->sizes), position,
                    shape_text(arena, type, parameter->rank, parameter->sizes));
  return copy_argument(parameter, given, argument);
}

// A literal is listed as an array with a name and no label.
static bool list_inputs(Arena *arena, Inputs inputs, Arrays *given) {
  FOR_EACH (input, inputs) {
    if (!array_format(*input))
      PUSH(arena, *given, (Array){.name = *input});
    else if (!read_arrays(arena, *input, given))
      return false;
  }
  return true;
}

static bool take_inputs(Arena *arena, const NpuSignature *signature, Arrays given, bool has_seed,
                        NpuTensor *arguments) {
  int count = signature->argumentCount;
  if (given.count > count || (given.count < count && !has_seed))
    return complain("the function takes %d arguments, but --input gives %d%s", count, given.count,
                    given.count < count ? "; add --seed N to fill the rest" : "");
  for (int i = 0; i < given.count; i++) {
    const Array *array = &given.items[i];
    if (!(array->label
              ? take_array(arena, array, i, &signature->arguments[i], &arguments[i])
              : parse_argument(arena, array->name, i, &signature->arguments[i], &arguments[i])))
      return false;
  }
  return true;
}

// Every seeded `?` takes the first given one's size.
static int64_t seeded_size(const NpuSignature *signature, const NpuTensor *arguments, int given) {
  for (int i = 0; i < given; i++)
    for (int dim = 0; dim < min64(signature->arguments[i].rank, arguments[i].rank); dim++)
      if (signature->arguments[i].sizes[dim] == DYNAMIC)
        return arguments[i].sizes[dim];
  return SEEDED_SIZE;
}

bool make_arguments(Arena *arena, const NpuSignature *signature, Inputs inputs,
                    const uint64_t *seed, int64_t index_limit, Tensors *arguments) {
  *arguments = (Tensors){signature->argumentCount, NEW(arena, NpuTensor, signature->argumentCount)};
  Arena files = {0};
  Arrays given = {0};
  bool ok = list_inputs(&files, inputs, &given) &&
            take_inputs(&files, signature, given, seed != NULL, arguments->tensors);
  arena_free(&files);
  if (!ok || !seed)
    return ok;
  uint64_t state = *seed;
  int64_t size = seeded_size(signature, arguments->tensors, given.count);
  index_limit = index_limit == INT32_MAX ? max64(size, 1) : index_limit;
  for (int i = given.count; ok && i < arguments->count; i++)
    ok = seed_argument(&signature->arguments[i], size, &state, index_limit, &arguments->tensors[i]);
  return ok;
}
