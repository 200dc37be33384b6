#include "passes/memory/families.h"

static Family *representative(Family *family) {
  Family *root = family;
  while (root->parent)
    root = root->parent;
  for (Family *next; family != root; family = next) {
    next = family->parent;
    family->parent = root;
  }
  return root;
}

Family *family_of(const Place *place) { return representative(place->family); }

Place *place_of(const Families *families, MlirValue value) {
  return map_get(&families->places, value.ptr, 0);
}

static void join(Family *a, Family *b) {
  a = representative(a);
  b = representative(b);
  a->is_kept = a->is_anchored = true;
  if (a == b)
    return;
  a->roots += b->roots;
  a->is_outside |= b->is_outside;
  a->is_wild |= b->is_wild;
  a->last_write = (int)max64(a->last_write, b->last_write);
  a->last_touch = (int)max64(a->last_touch, b->last_touch);
  b->parent = a;
}

static Place *add_place(Families *families, MlirValue value, Place *base) {
  Place *place = NEW(families->arena, Place, 1);
  *place = (Place){.value = value, .base = base, .root = base ? base->root : place};
  place->family = base ? base->family : NEW(families->arena, Family, 1);
  place->family->roots += !base;
  map_put(families->arena, &families->places, value.ptr, 0, place);
  return place;
}

static bool holds_memory(MlirValue value) { return is_memref(value) || is_object(value); }

static void note_write(const Place *place, int position) {
  family_of(place)->last_write = position;
}

static void visit_call(Families *families, MlirOperation call, int position) {
  bool is_known = call_is_known(call);
  if (!is_known)
    representative(families->wild)->last_write = position;
  for (int i = 0; i < operand_count(call); i++) {
    const Place *place = place_of(families, operand(call, i));
    if (place && call_writes(call, i)) {
      join(is_known ? place->family : families->wild, place->family);
      note_write(place, position);
    }
  }
  for (int i = 0; i < result_count(call); i++) {
    if (!holds_memory(result(call, i)))
      continue;
    Place *place = add_place(families, result(call, i), NULL);
    const Place *shared = is_known && call_alias(call, i) >= 0
                              ? place_of(families, operand(call, call_alias(call, i)))
                              : NULL;
    if (shared || !is_known)
      join(shared ? shared->family : families->wild, place->family);
    else
      place->order = call_order(call, i);
  }
}

static void visit_store(Families *families, MlirOperation store, int position) {
  Place *place = place_of(families, operand(store, 1));
  place->is_stored_to = true;
  family_of(place)->is_anchored |= !place->order.ptr;
  note_write(place, position);
}

static bool visit(Families *families, MlirOperation op, int position) {
  bool is_ours = op_is(op, "npu.call") || op_is(op, "npu.view") || op_is(op, "npu.read") ||
                 op_is(op, "npu.buffer") || op_is(op, "func.return") || is_store(op);
  for (int i = 0; i < operand_count(op); i++) {
    const Place *place = place_of(families, operand(op, i));
    if (place && !is_store(op))
      family_of(place)->last_touch = position;
    if (place && op_is(op, "func.return"))
      family_of(place)->is_kept = true;
  }
  for (int i = 0; !is_ours && i < result_count(op); i++)
    if (holds_memory(result(op, i)))
      return fail(location_of(op), "'%s' cannot make memory in an npu.eager function", op_name(op));
  if (op_is(op, "npu.call"))
    visit_call(families, op, position);
  else if (op_is(op, "npu.view"))
    add_place(families, result(op, 0), place_of(families, operand(op, 0)));
  else if (op_is(op, "npu.buffer"))
    add_place(families, result(op, 0), NULL)->order = attribute(op, "order");
  else if (is_store(op))
    visit_store(families, op, position);
  return true;
}

static bool has_only_our_users(MlirValue value, MlirBlock block) {
  FOR_USES (use, value) {
    MlirOperation op = user(use);
    if (mlirOperationGetBlock(op).ptr != block.ptr ||
        !(op_is(op, "npu.call") || op_is(op, "npu.view") || op_is(op, "npu.read") ||
          op_is(op, "func.return") || is_store(op)))
      return fail(location_of(op), "'%s' cannot use memory in an npu.eager function; use npu.read",
                  op_name(op));
  }
  return true;
}

// The runtime refuses memrefs that overlap, but it cannot see the memory behind an object.
static void join_arguments_with_objects(Families *families, MlirBlock block) {
  Family *object = NULL;
  bool any_written = false;
  for (int i = 0; i < mlirBlockGetNumArguments(block); i++) {
    const Place *place = place_of(families, mlirBlockGetArgument(block, i));
    any_written |= place && family_of(place)->last_write;
    if (place && !is_memref(place->value))
      object = place->family;
  }
  for (int i = 0; object && any_written && i < mlirBlockGetNumArguments(block); i++) {
    const Place *place = place_of(families, mlirBlockGetArgument(block, i));
    if (place)
      join(object, place->family);
  }
}

bool families_find(Families *families, MlirOperation function) {
  MlirBlock block = first_block(function);
  if (next_block(function, block).ptr)
    return fail(location_of(function), "an npu.eager function must be one block");
  families->wild = NEW(families->arena, Family, 1);
  *families->wild = (Family){.is_outside = true, .is_wild = true};
  for (int i = 0; i < mlirBlockGetNumArguments(block); i++) {
    MlirValue argument = mlirBlockGetArgument(block, i);
    if (!holds_memory(argument))
      continue;
    add_place(families, argument, NULL)->family->is_outside = true;
    if (!has_only_our_users(argument, block))
      return false;
  }
  int position = 0;
  FOR_OPS (op, block) {
    if (!visit(families, op, ++position))
      return false;
    for (int i = 0; i < result_count(op); i++)
      if (holds_memory(result(op, i)) && !has_only_our_users(result(op, i), block))
        return false;
  }
  join_arguments_with_objects(families, block);
  families->wild = representative(families->wild);
  return true;
}
