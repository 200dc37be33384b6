#include "passes/memory/view_values.h"

#include "analysis/calls.h"
#include "analysis/views.h"

typedef struct {
  int rank;
  int64_t sizes[NPU_MAX_RANK];
} Shape;

static Shape shape_of_value(MlirValue value) {
  Shape shape;
  shape.rank = shape_of(mlirValueGetType(value), shape.sizes);
  return shape;
}

static MlirValue build_size(Builder *builder, MlirValue tensor, int dim) {
  return BUILD_VALUE(builder, "tensor.dim", OPERANDS(tensor, build_index(builder, dim)),
                     RESULT(mlirIndexTypeGet(builder->context)));
}

// Takes the next dimension that is not 1 into a run. Fails if there is none.
static bool extend_run(const Shape *shape, int *end, int64_t *product) {
  while (*end < shape->rank && shape->sizes[*end] == 1)
    ++*end;
  if (*end == shape->rank)
    return false;
  int64_t size = shape->sizes[(*end)++];
  if (size == DYNAMIC && *product == 1)
    *product = DYNAMIC;
  else if (size == DYNAMIC || __builtin_mul_overflow(*product, size, product))
    return false;
  return true;
}

// Cuts both shapes into runs with equal products, in which a `?` stands alone. Returns their
// number, or -1.
static int match_runs(const Shape shapes[2], int ends[2][NPU_MAX_RANK]) {
  int count = 0, end[2] = {0, 0};
  for (;; count++) {
    int64_t products[2] = {1, 1};
    bool goes_on = extend_run(&shapes[0], &end[0], &products[0]);
    if (goes_on != extend_run(&shapes[1], &end[1], &products[1]))
      return -1;
    if (!goes_on)
      break;
    while (products[0] != products[1]) {
      int smaller = products[1] < products[0];
      if (products[smaller] == DYNAMIC ||
          !extend_run(&shapes[smaller], &end[smaller], &products[smaller]))
        return -1;
    }
    ends[0][count] = end[0];
    ends[1][count] = end[1];
  }
  for (int side = 0; count && side < 2; side++)
    ends[side][count - 1] = shapes[side].rank;
  return count;
}

// Each `?` of the shape has the size of the tensor's next `?`.
static MlirValue build_reshape(Builder *builder, MlirValue tensor, Shape shape) {
  int ends[2][NPU_MAX_RANK], runs = match_runs((Shape[]){shape_of_value(tensor), shape}, ends);
  if (runs < 0)
    return NO_VALUE;
  tensor = build_collapse(builder, tensor, runs, ends[0]);
  MlirValue dynamic[NPU_MAX_RANK];
  for (int run = 0, dim = 0; run < runs; run++)
    for (; dim < ends[1][run]; dim++)
      if (shape.sizes[dim] == DYNAMIC)
        dynamic[dim] = build_size(builder, tensor, run);
  return build_expand(builder, tensor, shape.rank, shape.sizes, ends[1], dynamic);
}

static bool keeps_dynamic_sizes(const ViewRule *rule, Shape shape) {
  for (int dim = 0; dim < shape.rank; dim++)
    if (shape.sizes[dim] == DYNAMIC && rule->entries[dim] != KEPT)
      return false;
  return true;
}

static MlirValue build_permutation(Builder *builder, MlirOperation view, MlirValue tensor) {
  ViewRule rule = view_rule(view);
  int64_t sizes[NPU_MAX_RANK];
  MlirValue dynamic[NPU_MAX_RANK];
  int count = 0;
  for (int dim = 0; dim < rule.count; dim++) {
    sizes[dim] = dim_of(tensor, (int)rule.entries[dim]);
    if (sizes[dim] == DYNAMIC)
      dynamic[count++] = build_size(builder, tensor, (int)rule.entries[dim]);
  }
  MlirType type = tensor_type(builder->context, rule.count, sizes, type_of(tensor));
  MlirValue empty = BUILD_VALUE(builder, "tensor.empty", .operands = dynamic,
                                .operand_count = count, RESULT(type));
  MlirBlock body = mlirBlockCreate(0, NULL, NULL);
  Builder inside = builder_at_end(body, builder->location);
  MlirValue element = mlirBlockAddArgument(body, glue_element_type(type), inside.location);
  mlirBlockAddArgument(body, glue_element_type(type), inside.location);
  BUILD(&inside, "linalg.yield", OPERANDS(element));
  return BUILD_VALUE(builder, "linalg.transpose", OPERANDS(tensor, empty), RESULT(type),
                     .body = body, .attributes = {{"permutation", attribute(view, "entries")}});
}

// A `where` whose constant condition has the shape, and folds away.
static MlirValue build_broadcast(Builder *builder, MlirOperation view, MlirValue tensor) {
  ViewRule rule = view_rule(view);
  MlirType type = with_element_type(mlirValueGetType(result(view, 0)), type_of(tensor));
  MlirValue operands[1 + NPU_MAX_RANK] = {build_constant(builder, NPU_BOOL, 1)};
  int count = 1;
  for (int dim = 0, next = 1; dim < rule.count; dim++) {
    int own = dim - rule.count + rank_of(tensor);
    MlirValue given = rule.entries[dim] == DYNAMIC ? operand(view, next++) : NO_VALUE;
    bool is_kept = own >= 0 && dim_of(tensor, own) == DYNAMIC;
    if (is_kept && rule.entries[dim] != INFERRED) // It may be 1, and a `?` never broadcasts.
      return NO_VALUE;
    if (dim_of(result(view, 0), dim) != DYNAMIC)
      continue;
    if (!is_kept && !given.ptr)
      return NO_VALUE;
    operands[count++] = is_kept ? build_size(builder, tensor, own)
                                : BUILD_VALUE(builder, "arith.index_cast", OPERANDS(given),
                                              RESULT(mlirIndexTypeGet(builder->context)));
  }
  MlirValue everywhere =
      BUILD_VALUE(builder, "npu.full", .operands = operands, .operand_count = count,
                  RESULT(with_element_type(type, NPU_BOOL)),
                  .attributes = {{"npu.device", attribute(view, "npu.device")}});
  return BUILD_VALUE(builder, "npu.where", OPERANDS(everywhere, tensor, tensor), RESULT(type));
}

static MlirValue build_part(Builder *builder, MlirOperation view, MlirValue tensor) {
  ViewRule rule = view_rule(view);
  int cut = (int)rule.entries[0];
  Range range;
  if (operand_count(view) > 1 || dim_of(tensor, cut) == DYNAMIC ||
      !view_range(rule.kind, rule.entries, dim_of(tensor, cut), &range) || !range.count)
    return NO_VALUE;
  Window window = {0};
  window.rank = shape_of(mlirValueGetType(tensor), window.sizes);
  for (int dim = 0; dim < window.rank; dim++) {
    window.strides[dim] = 1;
    if (window.sizes[dim] == DYNAMIC)
      window.dynamic[dim] = build_size(builder, tensor, dim);
  }
  window.offsets[cut] = range.start;
  window.sizes[cut] = range.count;
  window.strides[cut] = range.count > 1 ? range.step : 1;
  MlirValue part = build_extract_slice(builder, tensor, &window);
  return rule.kind == VIEW_SLICE ? part
                                 : build_reshape(builder, part, shape_of_value(result(view, 0)));
}

static MlirValue build_by_kind(Builder *builder, MlirOperation view, MlirValue source) {
  ViewRule rule = view_rule(view);
  Shape shape = shape_of_value(result(view, 0));
  switch (rule.kind) {
  case VIEW_RESHAPE:
    return keeps_dynamic_sizes(&rule, shape) ? build_reshape(builder, source, shape) : NO_VALUE;
  case VIEW_PERMUTE:
    return shape.rank > 1 ? build_permutation(builder, view, source) : source;
  case VIEW_EXPAND:
    return shape.rank ? build_broadcast(builder, view, source) : source;
  case VIEW_SLICE:
  case VIEW_SELECT:
    return build_part(builder, view, source);
  default:
    return NO_VALUE;
  }
}

static bool is_empty(MlirValue value) {
  for (int dim = 0; dim < rank_of(value); dim++)
    if (dim_of(value, dim) == 0)
      return true;
  return false;
}

MlirValue build_view_value(Builder *builder, MlirOperation view, MlirValue source) {
  MlirValue wanted = result(view, 0);
  // Upstream's views keep a tensor's placement, which these may not.
  bool changes_side =
      (rank_of(source) > 0) != (rank_of(wanted) > 0) && view_rule(view).kind != VIEW_EXPAND;
  if (changes_side || is_empty(wanted) || is_empty(source))
    return NO_VALUE;
  Builder here = *builder;
  here.location = location_of(view);
  MlirValue value = build_by_kind(&here, view, source);
  MlirType type = with_element_type(mlirValueGetType(wanted), type_of(wanted));
  return value.ptr && mlirTypeEqual(mlirValueGetType(value), type) ? value : NO_VALUE;
}
