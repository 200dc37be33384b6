#include "kernel/loop_write.h"

#include "analysis/views.h"
#include "mlir-c/AffineExpr.h"
#include "ops/graph_ops.h"

// An operand's dimensions after an expand_shape and then a slice.
typedef struct {
  Window window;
  int64_t expanded[NPU_MAX_RANK];
  int counters[NPU_MAX_RANK]; // A loop, or one of the two below.
  int source[NPU_MAX_RANK];   // The operand's dimension.
  int ends[NPU_MAX_RANK];
  bool is_sliced, has_raw;
} View;

enum { NO_COUNTER = -1, RAW_ROW = -2 };

static void view_append(View *view, int dim, int counter, int64_t extent, int64_t offset,
                        int64_t size, int64_t stride) {
  int at = view->window.rank++;
  view->source[at] = dim;
  view->counters[at] = counter;
  view->expanded[at] = extent;
  view->window.offsets[at] = offset;
  view->window.sizes[at] = size;
  view->window.strides[at] = stride;
  view->is_sliced |= size != extent;
  view->has_raw |= counter == RAW_ROW;
}

// `128 i + 64 + j` in 1536 is [i, 64 + j] in 12 x 128.
static bool view_split_dim(View *view, const Loop *loop, const Access *access, int dim) {
  int axes[NPU_MAX_RANK], count = row_terms(access->map, dim, axes);
  const int64_t *row = map_row(access->map, dim);
  int64_t span = access->shape[dim], offset = row[0];
  if (span == DYNAMIC || view->window.rank + count + access->map.rows - dim - 1 > NPU_MAX_RANK)
    return false;
  if (!count)
    view_append(view, dim, NO_COUNTER, span, offset, 1, 1);
  for (int i = 0; i < count; i++) {
    int64_t scale = row[1 + axes[i]], size = loop->sizes[axes[i]].constant;
    int64_t unit = i + 1 < count ? scale : 1;
    if (scale <= 0 || size == DYNAMIC || offset < 0 || span % unit ||
        offset / unit + (size - 1) * (scale / unit) >= span / unit)
      return false;
    view_append(view, dim, axes[i], span / unit, offset / unit, size, scale / unit);
    offset %= unit;
    span = unit;
  }
  return true;
}

static View view_of(const Loop *loop, const Access *access, bool may_reshape) {
  View view = {0};
  bool is_empty = false;
  for (int dim = 0; dim < access->map.rows; dim++) {
    int counter = row_counter(access->map, dim), before = view.window.rank;
    int64_t extent = access->shape[dim], size = counter < 0 ? 1 : loop->sizes[counter].constant;
    bool was_sliced = view.is_sliced;
    if (counter >= 0 ? size == extent || size == DYNAMIC : extent == 1) {
      view_append(&view, dim, counter, extent, 0, extent, 1);
    } else if (!may_reshape || !view_split_dim(&view, loop, access, dim)) {
      view.window.rank = before;
      view.is_sliced = was_sliced;
      view_append(&view, dim, RAW_ROW, extent, 0, extent, 1);
    }
    view.ends[dim] = view.window.rank;
    is_empty |= extent == 0;
  }
  // Upstream rejects a slice of a dimension with the static size 0.
  return view.is_sliced && is_empty ? view_of(loop, access, false) : view;
}

bool has_projecting_view(const Loop *loop, const Access *access) {
  return is_projection(loop, access) || !view_of(loop, access, is_tensor(access->value)).has_raw;
}

bool hides_unit_size(const Access *access, MlirValue value) {
  for (int dim = 0; access->kind == ACCESS_ELEMENT && dim < access->map.rows; dim++)
    if (access->shape[dim] == 1 && dim_of(value, dim) == DYNAMIC)
      return true;
  return false;
}

typedef struct {
  Sizes *sizes;
  Builder *builder;
  const Loop *loop;
  int axis_count;              // The written op also has axes of size 1,
  int positions[NPU_MAX_RANK]; // so each of ours has a position among them.
  Values operands;
  VEC(MlirAttribute) maps;
} Writer;

static MlirValue apply_view(Writer *writer, const Access *access, MlirValue value, View *view) {
  Builder *builder = writer->builder;
  bool reshapes = view->is_sliced || view->window.rank != access->map.rows;
  if (reshapes || (!writer->loop->is_kernel && hides_unit_size(access, value)))
    value = build_shape_cast(builder, value, with_shape(mlirValueGetType(value), access->shape));
  if (!reshapes)
    return value;
  for (int i = 0; i < view->window.rank; i++)
    if (view->expanded[i] == DYNAMIC)
      view->window.dynamic[i] =
          size_value(writer->sizes, builder, size_of(writer->sizes, value, view->source[i]));
  value = build_expand(builder, value, view->window.rank, view->expanded, view->ends,
                       view->window.dynamic);
  return view->is_sliced ? build_extract_slice(builder, value, &view->window) : value;
}

static MlirAffineExpr raw_expression(const Writer *writer, const int64_t *row) {
  MlirContext context = writer->builder->context;
  MlirAffineExpr sum = mlirAffineConstantExprGet(context, 0);
  for (int i = 0; i < writer->loop->rank; i++)
    sum = mlirAffineAddExprGet(
        sum, mlirAffineMulExprGet(mlirAffineDimExprGet(context, writer->positions[i]),
                                  mlirAffineConstantExprGet(context, row[1 + i])));
  return mlirAffineAddExprGet(sum, mlirAffineConstantExprGet(context, row[0]));
}

static void add_operand(Writer *writer, const Access *access, MlirValue value, const View *view,
                        const View *first) {
  MlirContext context = writer->builder->context;
  MlirAffineExpr exprs[NPU_MAX_RANK];
  int rank = view->window.rank;
  // With the first output's shape, an operand shares its axes of size 1.
  bool aligned = !writer->loop->reduced && rank == first->window.rank &&
                 memcmp(view->counters, first->counters, sizeof(int) * (size_t)rank) == 0;
  for (int i = 0; i < rank; i++) {
    int counter = view->counters[i];
    if (counter == RAW_ROW)
      exprs[i] = raw_expression(writer, map_row(access->map, view->source[i]));
    else if (counter == NO_COUNTER && !aligned)
      exprs[i] = mlirAffineConstantExprGet(context, 0);
    else
      exprs[i] = mlirAffineDimExprGet(context, aligned ? i : writer->positions[counter]);
  }
  Arena *arena = writer->sizes->arena;
  PUSH(arena, writer->operands, value);
  PUSH(arena, writer->maps,
       mlirAffineMapAttrGet(mlirAffineMapGet(context, writer->axis_count, 0, rank, exprs)));
}

MlirValue build_output_allocation(Sizes *sizes, Builder *builder, const char *op, const Loop *loop,
                                  const Access *output) {
  View view = view_of(loop, output, true);
  Size shape[NPU_MAX_RANK];
  for (int i = 0; i < view.window.rank; i++)
    shape[i] = view.counters[i] < 0 ? static_size(1) : loop->sizes[view.counters[i]];
  return build_allocation(sizes, builder, op, view.window.rank, shape, output->type);
}

static MlirValue write_gather(Builder *builder, const Loop *loop, const Node *node,
                              const MlirValue *values) {
  MlirValue table = loop->inputs.items[node->detail].value, operands[NPU_MAX_RANK + 1] = {table};
  int indices[NPU_MAX_RANK], rank = gather_indices(&loop->body, node, indices);
  for (int dim = 0; dim < rank; dim++)
    operands[1 + dim] = values[indices[dim]];
  MlirValue element = BUILD_VALUE(builder, is_tensor(table) ? "tensor.extract" : "memref.load",
                                  .operands = operands, .operand_count = rank_of(table) + 1,
                                  RESULT(mlir_type(builder->context, type_of(table))));
  return build_sign_cast(builder, element, node->type);
}

// `arguments` has the block argument of each input that is read by element.
static MlirBlock write_body(const Writer *writer, const int *arguments) {
  const Loop *loop = writer->loop;
  Arena *arena = writer->sizes->arena;
  MlirBlock block = mlirBlockCreate(0, NULL, NULL);
  Builder builder = builder_at_end(block, loop->body.location);
  FOR_EACH (value, writer->operands)
    mlirBlockAddArgument(block, glue_element_type(mlirValueGetType(*value)), builder.location);
  MlirValue *values = NEW(arena, MlirValue, loop->body.nodes.count);
  for (int n = 0; n < loop->body.nodes.count; n++) {
    const Node *node = node_at(&loop->body, n);
    builder.location = node->location;
    if (node->op == OP_INPUT) {
      const Access *input = &loop->inputs.items[node->detail];
      values[n] = build_sign_cast(&builder,
                                  input->kind == ACCESS_SCALAR
                                      ? input->value
                                      : mlirBlockGetArgument(block, arguments[node->detail]),
                                  node->type);
    } else if (node->op == OP_INDEX) {
      values[n] = BUILD_VALUE(
          &builder, loop->reduced ? "npu.index" : "linalg.index",
          RESULT(mlirIndexTypeGet(builder.context)),
          .attributes = {{"dim", i64_attribute(builder.context, writer->positions[node->detail])}});
    } else if (node->op == OP_GATHER) {
      values[n] = write_gather(&builder, loop, node, values);
    } else if (node->op != OP_SUBSCRIPT) {
      values[n] = write_node(&builder, node, values);
    }
  }
  Values yielded = {0};
  FOR_EACH (output, loop->outputs)
    PUSH(arena, yielded, build_sign_cast(&builder, values[output->node], output->type));
  BUILD(&builder, loop->reduced ? "npu.yield" : "linalg.yield", OPERAND_LIST(yielded));
  return block;
}

// Null where the operands already say where the op runs.
static MlirAttribute placement_mark(MlirContext context, const Loop *loop) {
  bool ambiguous = false;
  FOR_EACH (output, loop->outputs)
    ambiguous |= loop->on_host == (output->map.rows > 0);
  return ambiguous && !loop->is_kernel ? string_attribute(context, loop->on_host ? "cpu" : "npu")
                                       : mlirAttributeGetNull();
}

static MlirAttribute extents_attribute(MlirContext context, const Loop *loop) {
  int64_t extents[NPU_MAX_RANK];
  for (int axis = 0; axis < loop->rank; axis++)
    extents[axis] = loop->sizes[axis].constant;
  return mlirDenseI64ArrayGet(context, loop->rank, extents);
}

static MlirOperation write_generic(Writer *writer, const int *arguments) {
  Builder *builder = writer->builder;
  int outputs = writer->loop->outputs.count, inputs = writer->operands.count - outputs, results = 0;
  MlirType *types = NEW(writer->sizes->arena, MlirType, outputs);
  for (int i = inputs; i < writer->operands.count; i++)
    if (is_tensor(writer->operands.items[i]))
      types[results++] = mlirValueGetType(writer->operands.items[i]);
  const Loop *loop = writer->loop;
  MlirAttribute none = mlirAttributeGetNull();
  return BUILD(
      builder, loop->reduced ? "npu.stages" : "linalg.generic", OPERAND_LIST(writer->operands),
      .results = types, .result_count = results, .body = write_body(writer, arguments),
      .attributes = {
          {"indexing_maps",
           mlirArrayAttrGet(builder->context, writer->maps.count, writer->maps.items)},
          {loop->reduced ? "extents" : "iterator_types",
           loop->reduced ? extents_attribute(builder->context, loop)
                         : glue_parallel_iterators(builder->context, writer->axis_count)},
          {"reduced", loop->reduced ? axes_attribute(builder->context, loop->reduced) : none},
          SEGMENTS(builder, inputs, outputs),
          {"npu.device", placement_mark(builder->context, writer->loop)}});
}

// The output whose destination the input is, or -1.
static int output_read_by(const Loop *loop, const Access *input) {
  FOR_EACH (output, loop->outputs)
    if (same(output->init, input->value) && index_map_equal(output->map, input->map))
      return (int)(output - loop->outputs.items);
  return -1;
}

MlirValue *loop_write(Sizes *sizes, Builder *builder, const Loop *loop) {
  loop = loop_compact(loop);
  Writer writer = {.sizes = sizes, .builder = builder, .loop = loop};
  builder->location = loop->location;
  View first = view_of(loop, &loop->outputs.items[0], true), view;
  writer.axis_count = loop->reduced ? loop->rank : first.window.rank;
  for (int i = 0; i < writer.axis_count; i++) {
    int axis = loop->reduced ? i : first.counters[i];
    if (axis >= 0)
      writer.positions[axis] = i;
  }

  int *arguments = NEW(sizes->arena, int, loop->inputs.count);
  FOR_EACH (input, loop->inputs) {
    if (input->kind != ACCESS_ELEMENT || output_read_by(loop, input) >= 0)
      continue;
    arguments[input - loop->inputs.items] = writer.operands.count;
    view = view_of(loop, input, is_tensor(input->value) && !loop->is_kernel);
    add_operand(&writer, input, apply_view(&writer, input, input->value, &view), &view, &first);
  }
  FOR_EACH (input, loop->inputs)
    if (input->kind == ACCESS_ELEMENT && output_read_by(loop, input) >= 0)
      arguments[input - loop->inputs.items] = writer.operands.count + output_read_by(loop, input);
  FOR_EACH (output, loop->outputs) {
    view = view_of(loop, output, true);
    MlirValue destination =
        output->init.ptr ? apply_view(&writer, output, output->init, &view)
                         : build_output_allocation(sizes, builder, "tensor.empty", loop, output);
    add_operand(&writer, output, destination, &view, &first);
  }

  MlirOperation generic = write_generic(&writer, arguments);
  MlirValue *results = NEW(sizes->arena, MlirValue, loop->outputs.count);
  for (int i = 0; i < result_count(generic); i++) {
    const Access *output = &loop->outputs.items[i];
    view = view_of(loop, output, true);
    results[i] = build_collapse(builder, result(generic, i), output->map.rows, view.ends);
    if (output->value.ptr)
      results[i] = build_shape_cast(builder, results[i], mlirValueGetType(output->value));
  }
  return results;
}
