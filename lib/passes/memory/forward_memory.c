// --npu-forward-memory turns an eager function, in which every tensor is memory, into values
// wherever nothing can tell, so that the other passes can fuse them.
//
//   %a = npu.buffer %x                           %y = npu.neg %x
//   %y = npu.neg (npu.read %a)                   %a = npu.buffer %y {access = "read"}
//   materialize_in_destination %y in %a          npu.call "aten.mm"(%a, %w)
//   npu.call "aten.mm"(%a, %w)
//
// One sweep goes from first to last. Buffers and views are made only where a call, a store or the
// return needs them. A store to private memory starts new memory instead. Any other store is put
// off until the next call, or until its family is used in another way.
#include "passes/memory/channels_last.h"
#include "passes/memory/cut_operands.h"
#include "passes/memory/families.h"
#include "passes/memory/view_values.h"
#include "passes/passes.h"

enum { MOST_VIEWS_TO_SEE_THROUGH = 64, MOST_OPS_TO_SINK = 3 };

typedef struct {
  Arena arena;
  Families families;
  Builder builder; // Just before the op being visited.
  int position, call_count;
  VEC(Family *) with_stores;
  Ops obsolete;
} Forwarder;

static MlirAttribute flag(const Forwarder *forwarder, bool is_set) {
  return is_set ? mlirUnitAttrGet(forwarder->builder.context) : mlirAttributeGetNull();
}

static bool is_fixed(const Family *family) { return family->is_anchored || family->is_outside; }

// Stores to memory that is not fixed start new memory, and so do not count.
static bool is_written_after(const Family *family, int position) {
  return is_fixed(family) && family->last_write > position;
}

static bool has_memory(const Place *place) {
  return place->memory.ptr && place->memory_generation == place->root->generation;
}

static void set_memory(Place *place, MlirValue memory) {
  place->memory = memory;
  place->memory_generation = place->root->generation;
  place->tensor = place->current = NO_VALUE;
}

static void set_known(Place *place, MlirValue value) {
  place->known = value;
  place->known_generation = place->root->generation;
  place->known_version = family_of(place)->version;
}

// Nothing can write memory that has not been made.
static bool is_known(const Place *place) {
  return place->known.ptr && place->known_generation == place->root->generation &&
         (!has_memory(place->root) || place->known_version == family_of(place)->version);
}

static void make_buffer(Forwarder *forwarder, Place *root) {
  const Family *family = family_of(root);
  INVARIANT(is_known(root) && root->order.ptr, "a root with no memory has a value and a layout");
  BufferAccess access = is_written_after(family, forwarder->position - 1) ? BUFFER_WRITTEN
                        : family->is_kept                                 ? BUFFER_KEPT
                                                                          : BUFFER_READ;
  Builder builder = forwarder->builder;
  builder.location = mlirValueGetLocation(root->known);
  set_memory(
      root, BUILD_VALUE(&builder, "npu.buffer", OPERANDS(root->known),
                        RESULT(mlirValueGetType(root->value)),
                        .attributes = {{"order", root->order},
                                       {"access", string_attribute(builder.context,
                                                                   BUFFER_ACCESS_NAMES[access])}}));
  // If the value is not needed again, the buffer can take over its memory.
  if (access == BUFFER_WRITTEN)
    root->known = NO_VALUE;
}

// A wild place is looked up again after each call.
static MlirValue current_memory(Forwarder *forwarder, Place *place) {
  if (!family_of(place)->is_wild)
    return place->memory;
  if (!place->current.ptr || place->current_call != forwarder->call_count) {
    MlirContext context = forwarder->builder.context;
    place->current_call = forwarder->call_count;
    place->tensor = NO_VALUE;
    place->current =
        BUILD_VALUE(&forwarder->builder, "npu.view", OPERANDS(place->memory),
                    RESULT(mlirValueGetType(place->memory)),
                    .attributes = {{"kind", string_attribute(context, "current")},
                                   {"entries", mlirDenseI64ArrayGet(context, 0, NULL)}});
  }
  return place->current;
}

static void make_view(Forwarder *forwarder, Place *place) {
  MlirOperation view = mlirOperationClone(definition(place->value));
  mlirOperationSetOperand(view, 0, current_memory(forwarder, place->base));
  if (family_of(place)->is_wild) // It must outlive what its source points to now.
    mlirOperationSetAttributeByName(view, ref("tracked"), flag(forwarder, true));
  mlirBlockInsertOwnedOperationBefore(forwarder->builder.block, forwarder->builder.before, view);
  set_memory(place, result(view, 0));
}

static MlirValue memory_of(Forwarder *forwarder, Place *place) {
  VEC(Place *) missing = {0};
  for (Place *at = place; at && !has_memory(at); at = at->base)
    PUSH(&forwarder->arena, missing, at);
  while (missing.count) {
    Place *next = missing.items[--missing.count];
    (next->base ? make_view : make_buffer)(forwarder, next);
  }
  return place->memory;
}

static void flush(Forwarder *forwarder, Family *family) {
  Place *place = family->pending;
  family->pending = NULL;
  if (!place || (!family->is_outside && family->last_touch < forwarder->position))
    return;
  Builder builder = forwarder->builder;
  builder.location = mlirValueGetLocation(place->known);
  BUILD(&builder, "bufferization.materialize_in_destination",
        OPERANDS(place->known, current_memory(forwarder, place)),
        .attributes = {{"writable", flag(forwarder, true)}});
  family->version++; // To read the memory spares the kernel a second output.
}

// Such as a counter's next value. Beside its store it can be written in place, with the others.
// Its one use is the store that this pass replaces.
static void sink_scalar(MlirValue value, MlirOperation before, int depth) {
  MlirOperation op = definition(value);
  if (!op.ptr || !depth || rank_of(value) != 0 || !has_one_use(value) || glue_effects(op) ||
      !op_in(op, "npu.") || op_is(op, "npu.clone") || op_is(op, "npu.read"))
    return;
  mlirOperationMoveBefore(op, before);
  for (int i = 0; i < operand_count(op); i++)
    sink_scalar(operand(op, i), op, depth - 1);
}

static void flush_all(Forwarder *forwarder) {
  FOR_EACH (family, forwarder->with_stores)
    if ((*family)->pending)
      sink_scalar((*family)->pending->known, forwarder->builder.before, MOST_OPS_TO_SINK);
  FOR_EACH (family, forwarder->with_stores)
    flush(forwarder, *family);
  forwarder->with_stores.count = 0;
}

// Null unless the elements can be had without memory.
static MlirValue known_value(Forwarder *forwarder, Place *place, int depth) {
  if (is_known(place))
    return place->known;
  // A view of memory costs nothing, while one of a value may take a copy. And a kernel can store
  // straight into a view only if that was made before it.
  bool prefers_memory =
      place->is_stored_to || (has_memory(place->root) && !family_of(place)->pending);
  // The source of a wild view may have been re-pointed since.
  if (!place->base || prefers_memory || family_of(place)->is_wild ||
      depth == MOST_VIEWS_TO_SEE_THROUGH)
    return NO_VALUE;
  MlirValue source = known_value(forwarder, place->base, depth + 1);
  MlirValue value =
      source.ptr ? build_view_value(&forwarder->builder, definition(place->value), source) : source;
  if (source.ptr && !value.ptr)
    value = build_from_cut_operands(&forwarder->builder, definition(place->value), source);
  if (value.ptr)
    set_known(place, value);
  return value;
}

// As early as it can stand, so that it keeps no reader from joining an earlier kernel.
static Builder builder_after_value(const Forwarder *forwarder, MlirValue value) {
  MlirOperation source = definition(value);
  Builder builder = source.ptr ? builder_after(source)
                               : builder_before(mlirBlockGetFirstOperation(block_of(value)));
  builder.location = forwarder->builder.location;
  return builder;
}

static MlirValue read_memory(Forwarder *forwarder, Place *place, MlirType type) {
  Family *family = family_of(place);
  flush(forwarder, family);
  memory_of(forwarder, place);
  MlirValue memory = current_memory(forwarder, place);
  bool never_changes = !family->is_wild && !is_written_after(family, 0);
  if (!place->tensor.ptr) {
    Builder builder = builder_after_value(forwarder, memory);
    bool is_spare = !family->is_outside && !family->is_kept;
    place->tensor =
        never_changes
            ? BUILD_VALUE(&builder, "npu.read", OPERANDS(memory), RESULT(type),
                          .attributes = {{"settled", flag(forwarder, true)},
                                         {"spare", flag(forwarder, is_spare)}})
            : BUILD_VALUE(&builder, "bufferization.to_tensor", OPERANDS(memory), RESULT(type),
                          .attributes = {{"restrict", flag(forwarder, family->roots == 1)}});
  }
  // to_tensor follows later stores. Fusion drops this copy unless there is one before its reader.
  return never_changes
             ? place->tensor
             : BUILD_VALUE(&forwarder->builder, "npu.clone", OPERANDS(place->tensor), RESULT(type));
}

static void visit_read(Forwarder *forwarder, MlirOperation read) {
  Place *place = place_of(&forwarder->families, operand(read, 0));
  if (!mlirValueGetFirstUse(result(read, 0)).ptr)
    return;
  MlirValue value = known_value(forwarder, place, 0);
  if (!value.ptr)
    value = read_memory(forwarder, place, mlirValueGetType(result(read, 0)));
  mlirValueReplaceAllUsesOfWith(result(read, 0), value);
}

static void visit_store(Forwarder *forwarder, MlirOperation store) {
  Place *place = place_of(&forwarder->families, operand(store, 1));
  Family *family = family_of(place);
  MlirType type = with_element_type(mlirValueGetType(place->value), type_of(place->value));
  if (!place->base && (!has_memory(place) || !is_fixed(family))) {
    place->generation++;
  } else {
    if (family->pending != place) {
      flush(forwarder, family);
      PUSH(&forwarder->arena, forwarder->with_stores, family);
    }
    memory_of(forwarder, place);
    family->pending = place;
    family->version++;
  }
  set_known(place, build_shape_cast(&forwarder->builder, operand(store, 0), type));
}

// The host sees all stores so far, also if it then raises an error.
static void visit_host_op(Forwarder *forwarder, MlirOperation op) {
  flush_all(forwarder);
  bool is_call = op_is(op, "npu.call");
  for (int i = 0; i < operand_count(op); i++) {
    Place *place = place_of(&forwarder->families, operand(op, i));
    if (!place)
      continue;
    mlirOperationSetOperand(op, i, memory_of(forwarder, place));
    family_of(place)->version += is_call && call_writes(op, i);
  }
  forwarder->call_count++;
  for (int i = 0; i < result_count(op); i++) {
    Place *place = place_of(&forwarder->families, result(op, i));
    if (place)
      set_memory(place, place->value);
  }
  if (is_call && !call_is_known(op))
    forwarder->families.wild->version++;
}

// Returns whether the op has been replaced.
static bool visit(Forwarder *forwarder, MlirOperation op) {
  if (op_is(op, "npu.read")) {
    visit_read(forwarder, op);
  } else if (is_store(op)) {
    visit_store(forwarder, op);
  } else if (op_is(op, "npu.buffer")) {
    set_known(place_of(&forwarder->families, result(op, 0)), operand(op, 0));
  } else if (op_is(op, "npu.view")) {
    Place *place = place_of(&forwarder->families, result(op, 0));
    if (family_of(place)->is_wild)
      memory_of(forwarder, place);
  } else {
    if (op_is(op, "func.return") || (op_is(op, "npu.call") && !is_number_call(op)))
      visit_host_op(forwarder, op);
    return false;
  }
  return true;
}

static MlirAttribute with_flag(Arena *arena, MlirContext context, MlirAttribute dictionary,
                               const char *name) {
  VEC(MlirNamedAttribute) entries = {0};
  for (intptr_t i = 0; dictionary.ptr && i < mlirDictionaryAttrGetNumElements(dictionary); i++)
    if (!ref_is(mlirIdentifierStr(mlirDictionaryAttrGetElement(dictionary, i).name), name))
      PUSH(arena, entries, mlirDictionaryAttrGetElement(dictionary, i));
  PUSH(arena, entries,
       mlirNamedAttributeGet(mlirIdentifierGet(context, ref(name)), mlirUnitAttrGet(context)));
  return mlirDictionaryAttrGet(context, entries.count, entries.items);
}

// Arguments that are only read may overlap one another.
static void visit_arguments(Forwarder *forwarder, MlirOperation function) {
  MlirContext context = mlirOperationGetContext(function);
  MlirAttribute old = attribute(function, "arg_attrs");
  VEC(MlirAttribute) marks = {0};
  for (int i = 0; i < mlirBlockGetNumArguments(first_block(function)); i++) {
    Place *place = place_of(&forwarder->families, mlirBlockGetArgument(first_block(function), i));
    MlirAttribute own =
        old.ptr ? mlirArrayAttrGetElement(old, i) : mlirDictionaryAttrGet(context, 0, NULL);
    if (place)
      set_memory(place, place->value);
    if (place && is_memref(place->value) && !family_of(place)->last_write)
      own = with_flag(&forwarder->arena, context, own, "npu.read_only");
    PUSH(&forwarder->arena, marks, own);
  }
  mlirOperationSetAttributeByName(function, ref("arg_attrs"),
                                  mlirArrayAttrGet(context, marks.count, marks.items));
}

static bool forward_function(MlirOperation function) {
  Forwarder forwarder = {0};
  forwarder.families.arena = &forwarder.arena;
  move_to_channels_last(function);
  bool ok = families_find(&forwarder.families, function);
  Ops ops = {0};
  if (ok) {
    visit_arguments(&forwarder, function);
    FOR_OPS (op, first_block(function))
      PUSH(&forwarder.arena, ops, op);
  }
  FOR_EACH (op, ops) {
    forwarder.position++;
    forwarder.builder = builder_before(*op);
    if (visit(&forwarder, *op))
      PUSH(&forwarder.arena, forwarder.obsolete, *op);
  }
  while (forwarder.obsolete.count)
    erase_op(forwarder.obsolete.items[--forwarder.obsolete.count]);
  arena_free(&forwarder.arena);
  mlirOperationRemoveAttributeByName(function, ref("npu.eager"));
  erase_dead_ops(function);
  return ok;
}

bool run_forward_memory(MlirOperation root) {
  if (op_is(root, "func.func"))
    return !attribute(root, "npu.eager").ptr || !first_block(root).ptr || forward_function(root);
  if (op_is(root, "builtin.module"))
    FOR_OPS (op, first_block(root))
      if (!run_forward_memory(op))
        return false;
  return true;
}
