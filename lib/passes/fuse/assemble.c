// Bufferization would turn these ops into copies. As loops, they fuse with their neighbours:
//
//   pad, concat, insert_slice    each part is written straight into its window of the result
//   a concat of equal parts      select(position == 0, a, b), if they interleave or feed a loop
//   matmul outs(%shared_zeros)   a fill of its own
#include "passes/fuse/assemble.h"

#include "analysis/views.h"
#include "kernel/fit.h"
#include "kernel/loop_read.h"
#include "kernel/loop_write.h"
#include "passes/job.h"

enum { MOST_PARTS_TO_SELECT = 4 };

typedef struct {
  Arena arena;
  const Target *target;
  Sizes sizes;
  Placement placement;
  Builder builder;
  Map absorbed; // Insertions that a later one was rewritten with.
} Assembler;

static Loop *loop_over(Assembler *assembler, MlirOperation op, int rank, const Size *sizes,
                       IndexMap *counters) {
  LoopReader reader = {.sizes = &assembler->sizes};
  return loop_begin(&reader, op, rank, sizes, counters);
}

static void sizes_of(Assembler *assembler, MlirValue tensor, Size *sizes) {
  for (int dim = 0; dim < rank_of(tensor); dim++)
    sizes[dim] = size_of(&assembler->sizes, tensor, dim);
}

static Access access_to(Assembler *assembler, MlirValue tensor, NpuType type, IndexMap map,
                        const Size *sizes) {
  int64_t *shape = NEW(&assembler->arena, int64_t, map.rows);
  for (int dim = 0; dim < map.rows; dim++)
    shape[dim] = sizes[dim].constant;
  return (Access){
      .value = tensor, .kind = ACCESS_ELEMENT, .type = type, .map = map, .shape = shape};
}

static MlirValue write_output(Assembler *assembler, Loop *loop, Access output, int node) {
  output.node = node;
  PUSH(&assembler->arena, loop->outputs, output);
  return loop_write(&assembler->sizes, &assembler->builder, loop)[0];
}

static MlirValue build_fill(Assembler *assembler, MlirValue scalar, int rank, const Size *sizes) {
  MlirValue empty = build_allocation(&assembler->sizes, &assembler->builder, "tensor.empty", rank,
                                     sizes, type_of(scalar));
  MlirBlock body = mlirBlockCreate(0, NULL, NULL);
  Builder inside = builder_at_end(body, assembler->builder.location);
  MlirValue value = mlirBlockAddArgument(body, mlirValueGetType(scalar), inside.location);
  mlirBlockAddArgument(body, mlirValueGetType(scalar), inside.location);
  BUILD(&inside, "linalg.yield", OPERANDS(value));
  return BUILD_VALUE(&assembler->builder, "linalg.fill", OPERANDS(scalar, empty),
                     RESULT(mlirValueGetType(empty)), .body = body,
                     .attributes = {SEGMENTS(&inside, 1, 1)});
}

// Copies `part` into `window`, a slice of the same shape.
static MlirValue build_copy_into(Assembler *assembler, MlirOperation op, MlirValue part,
                                 MlirValue window) {
  Size sizes[NPU_MAX_RANK];
  sizes_of(assembler, part, sizes);
  IndexMap counters;
  Loop *loop = loop_over(assembler, op, rank_of(part), sizes, &counters);
  Access access = access_to(assembler, part, type_of(part), counters, sizes);
  int node = read_access(loop, access);
  access.init = window;
  return write_output(assembler, loop, access, node);
}

static bool has_no_elements(Assembler *assembler, MlirValue tensor) {
  for (int dim = 0; dim < rank_of(tensor); dim++)
    if (size_of(&assembler->sizes, tensor, dim).constant == 0)
      return true;
  return false;
}

static MlirValue place_part(Assembler *assembler, MlirOperation op, MlirValue part, MlirValue whole,
                            Window *window) {
  // Upstream rejects a slice of a dimension with the static size 0.
  if (has_no_elements(assembler, part) || has_no_elements(assembler, whole))
    return whole;
  window->rank = shape_of(mlirValueGetType(part), window->sizes);
  for (int dim = 0; dim < window->rank; dim++)
    if (window->sizes[dim] == DYNAMIC)
      window->dynamic[dim] =
          size_value(&assembler->sizes, &assembler->builder, size_of(&assembler->sizes, part, dim));
  MlirValue slice = build_extract_slice(&assembler->builder, whole, window);
  return build_insert_slice(&assembler->builder, build_copy_into(assembler, op, part, slice), whole,
                            window);
}

static Window window_at_origin(void) {
  Window window = {0};
  for (int dim = 0; dim < NPU_MAX_RANK; dim++)
    window.strides[dim] = 1;
  return window;
}

// A scalar that a kernel can take and that is ready outside `op`, or null.
static MlirValue fill_scalar(Assembler *assembler, MlirValue value) {
  Bits bits;
  if (constant_bits(value, &bits))
    return TYPES[type_of(value)].signless == type_of(value)
               ? build_constant(&assembler->builder, type_of(value), bits)
               : NO_VALUE;
  return !is_shaped(value) && type_in(assembler->target->scalar_types, type_of(value)) ? value
                                                                                       : NO_VALUE;
}

// Fails in a context that lacks upstream's size models.
static bool reify(Assembler *assembler, MlirValue tensor, int dim, Size *size) {
  MlirValue value = glue_reify_size(tensor, dim);
  if (value.ptr)
    *size = size_of(&assembler->sizes, value, -1);
  return value.ptr != NULL;
}

static MlirValue rewrite_pad(Assembler *assembler, MlirOperation op) {
  MlirValue source = operand(op, 0), padding = operand(mlirBlockGetTerminator(first_block(op)), 0);
  MlirValue scalar = fill_scalar(assembler, padding);
  if (operand_count(op) > 1 || !scalar.ptr || block_of(scalar).ptr == first_block(op).ptr)
    return NO_VALUE;
  Window window = window_at_origin();
  Size sizes[NPU_MAX_RANK];
  sizes_of(assembler, source, sizes);
  for (int dim = 0; dim < rank_of(source); dim++) {
    int64_t low = mlirDenseI64ArrayGetElement(attribute(op, "static_low"), dim);
    int64_t high = mlirDenseI64ArrayGetElement(attribute(op, "static_high"), dim);
    if (low < 0 || high < 0)
      return NO_VALUE;
    window.offsets[dim] = low;
    if (sizes[dim].constant != DYNAMIC)
      sizes[dim].constant += low + high;
    else if (low + high && !reify(assembler, result(op, 0), dim, &sizes[dim]))
      return NO_VALUE;
  }
  return place_part(assembler, op, source, build_fill(assembler, scalar, rank_of(source), sizes),
                    &window);
}

typedef struct {
  Values parts;
  int dim;
} Concat;

static bool feeds_pointwise_op(MlirValue value) {
  FOR_USES (use, value)
    if (is_loop_op(user(use)) ||
        (is_tensor_view(user(use)) && feeds_pointwise_op(result(user(use), 0))))
      return true;
  return false;
}

// The parts' elements take turns, so to write a part at a time would be all strided stores.
static bool interleaves(MlirValue part, int dim) {
  for (int inner = dim; inner < rank_of(part); inner++)
    if (dim_of(part, inner) != 1)
      return false;
  return true;
}

static MlirValue select_parts(Assembler *assembler, MlirOperation op, const Concat *concat) {
  MlirValue first = concat->parts.items[0];
  int rank = rank_of(first), dim = concat->dim, count = concat->parts.count;
  if (count < 2 || count > MOST_PARTS_TO_SELECT || rank >= NPU_MAX_RANK / 2 ||
      has_no_elements(assembler, first) ||
      !(interleaves(first, dim) || feeds_pointwise_op(result(op, 0))))
    return NO_VALUE;
  FOR_EACH (part, concat->parts)
    if (dim_of(*part, dim) == DYNAMIC ||
        !mlirTypeEqual(mlirValueGetType(*part), mlirValueGetType(first)))
      return NO_VALUE;
  // A new loop, just outside `dim`, counts the parts.
  Size part_sizes[NPU_MAX_RANK], sizes[NPU_MAX_RANK];
  sizes_of(assembler, first, part_sizes);
  IndexMap part_map = index_map_new(&assembler->arena, rank, rank + 1), counters;
  for (int i = 0; i < rank; i++) {
    sizes[i + (i >= dim)] = part_sizes[i];
    map_row(part_map, i)[1 + i + (i >= dim)] = 1;
  }
  sizes[dim] = static_size(count);
  Loop *loop = loop_over(assembler, op, rank + 1, sizes, &counters);
  Body *body = &loop->body;
  IndexMap map = index_map_compose(&assembler->arena, part_map, counters);
  int position =
      body_cast(body, OP_INDEX_CAST,
                body_leaf(body, OP_INDEX, NPU_INDEX, (Bits)row_counter(counters, dim)), NPU_I32);
  int chosen = NO_NODE;
  for (int i = count; i-- > 0;) {
    int part = read_access(
        loop, access_to(assembler, concat->parts.items[i], type_of(first), map, part_sizes));
    chosen = chosen == NO_NODE
                 ? part
                 : body_apply(body, OP_SELECT,
                              body_compare(body, CMPI_EQ, position, body_number(body, NPU_I32, i)),
                              part, chosen);
  }
  if (find_obstacle(assembler->target, loop).what)
    return NO_VALUE;
  map_row(part_map, dim)[1 + dim] = part_sizes[dim].constant;
  part_sizes[dim].constant *= count;
  map = index_map_compose(&assembler->arena, part_map, counters);
  return write_output(assembler, loop,
                      access_to(assembler, NO_VALUE, type_of(first), map, part_sizes), chosen);
}

static MlirValue rewrite_concat(Assembler *assembler, MlirOperation op) {
  Concat concat = {.dim = (int)integer_attribute(op, "dim")};
  Size sizes[NPU_MAX_RANK];
  sizes_of(assembler, operand(op, 0), sizes);
  sizes[concat.dim] = static_size(0);
  for (int i = 0; i < operand_count(op); i++)
    if (dim_of(operand(op, i), concat.dim) == DYNAMIC)
      return NO_VALUE;
  assembler->sizes.checked = (Map){0}; // The checks so far guard later ops.
  for (int i = 0; i < operand_count(op); i++) {
    MlirValue part = operand(op, i);
    for (int dim = 0; dim < rank_of(part); dim++)
      if (dim != concat.dim && !sizes_require_equal(&assembler->sizes, op, sizes[dim],
                                                    size_of(&assembler->sizes, part, dim)))
        return NO_VALUE;
    sizes[concat.dim].constant += dim_of(part, concat.dim);
    PUSH(&assembler->arena, concat.parts, part);
  }
  MlirValue whole = select_parts(assembler, op, &concat);
  if (whole.ptr)
    return whole;
  whole = build_allocation(&assembler->sizes, &assembler->builder, "tensor.empty",
                           rank_of(result(op, 0)), sizes, type_of(result(op, 0)));
  Window window = window_at_origin();
  FOR_EACH (part, concat.parts) {
    whole = place_part(assembler, op, *part, whole, &window);
    window.offsets[concat.dim] += dim_of(*part, concat.dim);
  }
  return whole;
}

static bool is_written_in_place(MlirValue part) {
  MlirValue source = view_source(part);
  MlirValue destination = definition(source).ptr ? glue_destination(source) : NO_VALUE;
  return destination.ptr && is_window(destination);
}

// TOSA lowers a concat to insertions, one after another, that cover their destination.
static bool read_insertions(Assembler *assembler, MlirOperation last, Concat *concat) {
  MlirValue whole = result(last, 0), parts[MOST_PARTS_TO_SELECT];
  int count = 0;
  concat->dim = 0;
  while (concat->dim + 1 < rank_of(whole) &&
         dim_of(whole, concat->dim) == dim_of(operand(last, 0), concat->dim))
    concat->dim++;
  int64_t end = dim_of(whole, concat->dim);
  for (MlirOperation op = last; end > 0; op = definition(operand(op, 1))) {
    Window window;
    if (!op_is(op, "tensor.insert_slice") || count == MOST_PARTS_TO_SELECT ||
        operand_count(op) > 2 || rank_of(operand(op, 0)) != rank_of(whole) ||
        !window_read(op, &window) || is_written_in_place(operand(op, 0)) ||
        (count && !has_one_use(result(op, 0))) || is_mutable(&assembler->placement, operand(op, 0)))
      return false;
    end -= window.sizes[concat->dim];
    for (int dim = 0; dim < window.rank; dim++)
      if (window.strides[dim] != 1 ||
          (dim == concat->dim ? window.offsets[dim] != end
                              : window.sizes[dim] != dim_of(whole, dim)))
        return false;
    parts[count++] = operand(op, 0);
  }
  while (count)
    PUSH(&assembler->arena, concat->parts, parts[--count]);
  return concat->parts.count > 0;
}

static MlirValue rewrite_insertion(Assembler *assembler, MlirOperation op) {
  MlirValue part = operand(op, 0), whole = operand(op, 1);
  Window window;
  Concat concat = {0};
  if (has_no_elements(assembler, part))
    return whole;
  if (rank_of(part) != rank_of(whole) || is_on_host(&assembler->placement, part) ||
      !window_read(op, &window) || is_written_in_place(part))
    return NO_VALUE;
  MlirValue selected =
      read_insertions(assembler, op, &concat) ? select_parts(assembler, op, &concat) : NO_VALUE;
  if (!selected.ptr)
    return place_part(assembler, op, part, whole, &window);
  for (int i = 1; i < concat.parts.count; i++, whole = operand(definition(whole), 1))
    map_put(&assembler->arena, &assembler->absorbed, definition(whole).ptr, 0, op.ptr);
  return selected;
}

static bool is_device_data(const Assembler *assembler, MlirValue value) {
  return is_plain_tensor(value) && rank_of(value) > 0 &&
         type_in(assembler->target->element_types, type_of(value)) &&
         !is_on_host(&assembler->placement, value);
}

static void give_own_fill(Assembler *assembler, MlirOperation op, int position) {
  MlirValue init = operand(op, position);
  MlirOperation source = definition(init);
  bool shared_fill = op_is(source, "linalg.fill") && !has_one_use(init) &&
                     type_of(operand(source, 0)) == type_of(init);
  if (!is_device_data(assembler, init) || is_mutable(&assembler->placement, init))
    return;
  MlirValue scalar = fill_scalar(assembler, shared_fill ? operand(source, 0) : init);
  if (!scalar.ptr)
    return;
  Size sizes[NPU_MAX_RANK];
  sizes_of(assembler, init, sizes);
  MlirValue fill = build_fill(assembler, scalar, rank_of(init), sizes);
  mlirOperationSetOperand(op, position,
                          build_shape_cast(&assembler->builder, fill, mlirValueGetType(init)));
}

static void rewrite(Assembler *assembler, MlirOperation op) {
  if (!is_device_data(assembler, result(op, 0)) || map_get(&assembler->absorbed, op.ptr, 0))
    return;
  assembler->builder = builder_before(op);
  MlirValue replacement = NO_VALUE;
  if (op_in(op, "linalg."))
    for (int i = glue_first_destination(op); i >= 0 && i < operand_count(op); i++)
      give_own_fill(assembler, op, i);
  else if (op_is(op, "tensor.pad"))
    replacement = rewrite_pad(assembler, op);
  else if (op_is(op, "tensor.concat"))
    replacement = rewrite_concat(assembler, op);
  else
    replacement = rewrite_insertion(assembler, op);
  if (replacement.ptr)
    mlirValueReplaceAllUsesOfWith(result(op, 0), build_shape_cast(&assembler->builder, replacement,
                                                                  mlirValueGetType(result(op, 0))));
}

static bool is_candidate(MlirOperation op) {
  return result_count(op) &&
         (op_is(op, "tensor.pad") || op_is(op, "tensor.concat") ||
          op_is(op, "tensor.insert_slice") || (op_in(op, "linalg.") && !is_loop_op(op)));
}

bool expose_pointwise_work(MlirOperation root, const Target *target) {
  Assembler assembler = {.target = target};
  assembler.sizes.arena = assembler.placement.arena = &assembler.arena;
  Ops ops, candidates = {0};
  bool ok = promoted_host_ops(&assembler.arena, root, &ops) &&
            placement_visit(&assembler.placement, root);
  FOR_EACH (op, ops)
    if (is_candidate(*op))
      PUSH(&assembler.arena, candidates, *op);
  for (int i = 0; ok && candidates.count && i < ops.count; i++)
    ok = placement_visit(&assembler.placement, ops.items[i]);
  for (int i = candidates.count; ok && i-- > 0;)
    rewrite(&assembler, candidates.items[i]);
  if (ok && candidates.count)
    erase_dead_ops(root);
  arena_free(&assembler.arena);
  return ok;
}
