// --check. Each element must be stock MLIR's, or within a bound of its own: twice as far as the
// reference's element moves when its inexact steps are perturbed (reference/stock_perturb.c).
// Bounds only grow from run to run, so the runs stop as soon as every element is within its bound.
#include "driver/run.h"

#include "backend/cpu/tensors.h"
#include "reference/stock.h"

#include <inttypes.h>
#include <math.h>

enum { MOST_RUNS = 32 };

// An element that is not the reference's.
typedef struct {
  int output;
  int64_t position;
  double bound;
} Difference;

typedef struct {
  Arena arena;
  Tensors ours, stock;
  VEC(Difference) open; // Those not yet within their bounds.
  int64_t differing;
} Check;

static Bits element(Tensors tensors, int output, int64_t position) {
  const NpuTensor *tensor = &tensors.tensors[output];
  int64_t offset = 0;
  for (int dim = tensor->rank; dim-- > 0; position /= tensor->sizes[dim])
    offset += position % tensor->sizes[dim] * tensor->strides[dim];
  return bits_load(tensor->type, (const char *)tensor->data + offset * TYPES[tensor->type].bytes);
}

static double value_at(Tensors tensors, const Difference *at) {
  return bits_value(tensors.tensors[at->output].type, element(tensors, at->output, at->position));
}

static bool are_same(Tensors a, Tensors b, const Difference *at) {
  return element(a, at->output, at->position) == element(b, at->output, at->position) ||
         (isnan(value_at(a, at)) && isnan(value_at(b, at)));
}

static bool have_one_type(const NpuTensor *a, const NpuTensor *b) {
  return a->type == b->type && a->rank == b->rank &&
         memcmp(a->sizes, b->sizes, sizeof(int64_t) * (size_t)a->rank) == 0;
}

static bool find_differences(Check *check) {
  if (check->ours.count != check->stock.count)
    return complain("check failed: the reference has %d outputs, not %d", check->stock.count,
                    check->ours.count);
  for (int i = 0; i < check->ours.count; i++) {
    if (!have_one_type(&check->ours.tensors[i], &check->stock.tensors[i]))
      return complain("check failed: output %d differs from stock MLIR's in type or shape", i);
    int64_t count = tensor_elements(&check->ours.tensors[i]);
    for (Difference at = {i}; at.position < count; at.position++)
      if (!are_same(check->ours, check->stock, &at))
        PUSH(&check->arena, check->open, at);
  }
  check->differing = check->open.count;
  return true;
}

static bool is_explained(const Check *check, Tensors perturbed, Difference *at) {
  if (!have_one_type(&perturbed.tensors[at->output], &check->stock.tensors[at->output]))
    return false;
  if (are_same(check->ours, perturbed, at))
    return true;
  double wanted = value_at(check->stock, at), moved = fabs(value_at(perturbed, at) - wanted);
  if (isfinite(moved))
    at->bound = fmax(at->bound, 2 * moved);
  return at->bound > 0 && fabs(value_at(check->ours, at) - wanted) <= at->bound;
}

static void close_explained(Check *check, Tensors perturbed) {
  int kept = 0;
  FOR_EACH (at, check->open)
    if (!is_explained(check, perturbed, at))
      check->open.items[kept++] = *at;
  check->open.count = kept;
}

static bool report(const Check *check) {
  if (check->open.count) {
    const Difference *at = check->open.items;
    return complain(
        "check failed: element %" PRId64 " of output %d is %.17g, but stock MLIR gives "
        "%.17g, and rounding explains a difference of %.2g; %d elements are out of bounds",
        at->position, at->output, value_at(check->ours, at), value_at(check->stock, at), at->bound,
        check->open.count);
  }
  if (check->differing)
    fprintf(stderr,
            "check passed: %" PRId64 " elements differ from stock MLIR's, each within its bound\n",
            check->differing);
  else
    fprintf(stderr, "check passed: the same values as stock MLIR\n");
  return true;
}

// On copies of the arguments, which then live as long as the outputs.
static bool call_on_copies(Arena *arena, const NpuProgram *program, const Reference *reference,
                           Tensors *copies, Tensors *outputs, bool is_quiet) {
  return copy_arguments(arena, reference->signature, reference->arguments, copies) &&
         call_program(arena, program, *copies, outputs, is_quiet);
}

static bool bound_differences(Check *check, const Reference *reference) {
  NpuProgram *program = compile_program(reference->source, NPU_STOCK_PERTURBED);
  for (int run = 0; program && run < MOST_RUNS && check->open.count; run++) {
    Tensors copies = {0}, perturbed = {0};
    perturbation_begin(run);
    // A perturbed run may fail where the true one does not, as with an index just out of range.
    if (call_on_copies(&check->arena, program, reference, &copies, &perturbed, true))
      close_explained(check, perturbed);
    release_tensors(copies);
    release_tensors(perturbed);
  }
  bool compiled = program != NULL;
  npuProgramDestroy(program);
  return compiled;
}

bool check_outputs(Tensors ours, const Reference *reference) {
  Check check = {.ours = ours};
  Tensors copies = {0};
  NpuProgram *program = compile_program(reference->source, NPU_STOCK);
  bool ok = program &&
            call_on_copies(&check.arena, program, reference, &copies, &check.stock, false) &&
            find_differences(&check);
  npuProgramDestroy(program);
  ok = ok && (!check.differing || bound_differences(&check, reference)) && report(&check);
  release_tensors(copies);
  release_tensors(check.stock);
  arena_free(&check.arena);
  return ok;
}
