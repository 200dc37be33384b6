// Checks a profile's settings, and turns them into a Target and into its attribute.
#include "target/settings.h"

#include "npu/Program.h"
#include "support/builder.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

typedef struct {
  const char *key;
  enum { NAME, NUMBER, TYPE_LIST, OP_MAPPING, COSTS } kind;
  bool optional;
  size_t offset;
  int64_t least, most;
} Field;

#define FIELD(key, kind, optional, ...) {#key, kind, optional, offsetof(Target, key), __VA_ARGS__}

static const Field FIELDS[] = {
    FIELD(name, NAME, false, 0, 0),
    FIELD(chip, NAME, true, 0, 0),
    FIELD(element_types, TYPE_LIST, false, 0, 0),
    FIELD(scalar_types, TYPE_LIST, false, 0, 0),
    FIELD(cores, NUMBER, false, 1, 1 << 20),
    FIELD(local_memory, NUMBER, false, 256, (int64_t)1 << 40),
    FIELD(alignment, NUMBER, false, 1, 4096),
    FIELD(max_arguments, NUMBER, false, 4, 1 << 20),
    FIELD(max_blocks, NUMBER, false, 1, INT64_MAX),
    FIELD(product_rows, NUMBER, true, 0, 64),
    FIELD(attention_keys, NUMBER, true, 0, 1 << 16),
    FIELD(lacks, OP_MAPPING, true, 0, 0),
    FIELD(workspace, COSTS, true, 0, 0),
};

Word word_new(Arena *arena, MlirStringRef text, MlirLocation location) {
  char *copy = NEW(arena, char, text.length + 1);
  for (size_t i = 0; i < text.length; i++)
    copy[i] = (char)(text.data[i] ? text.data[i] : '?');
  return (Word){copy, location};
}

static bool expect_form(const Setting *setting, unsigned form) {
  static const char *const forms[] = {"one value", "a list", "a mapping"};
  // YAML gives an empty word for a key whose entries are all commented out.
  bool is_empty = setting->form == FORM_WORD && !*setting->words.items[0].text;
  return setting->form == form || (is_empty && form == FORM_MAPPING) ||
         fail(setting->key.location, "'%s' must be %s", setting->key.text, forms[form]);
}

static MlirContext context_of(const Setting *setting) {
  return mlirLocationGetContext(setting->key.location);
}

static MlirNamedAttribute named(MlirContext context, const char *name, MlirAttribute value) {
  return mlirNamedAttributeGet(mlirIdentifierGet(context, ref(name)), value);
}

// Each reader gives the setting as an attribute, or null after an error.
#define NO_ATTRIBUTE(failure) ((void)(failure), mlirAttributeGetNull())

static MlirAttribute read_name(const Setting *setting, const char **name) {
  const char *text = setting->words.items[0].text;
  size_t length =
      strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.- ");
  if (!length || text[length] || length > NPU_MAX_TARGET_NAME)
    return NO_ATTRIBUTE(fail(setting->key.location,
                             "'%s' must be 1 to %d ASCII letters, digits, spaces, '_', '.' or '-'",
                             setting->key.text, NPU_MAX_TARGET_NAME));
  MlirAttribute string = string_attribute(context_of(setting), text);
  *name = mlirStringAttrGetValue(string).data;
  return string;
}

static MlirAttribute read_number(const Setting *setting, const Field *field, int64_t *number) {
  Word word = setting->words.items[0];
  char *end;
  errno = 0;
  *number = strtoll(word.text, &end, strncasecmp(word.text, "0x", 2) == 0 ? 16 : 10);
  if (*end || end == word.text)
    return NO_ATTRIBUTE(fail(word.location, "'%s' must be a whole number in plain digits, not '%s'",
                             field->key, word.text));
  if (errno || *number < field->least || *number > field->most)
    return NO_ATTRIBUTE(fail(word.location, "'%s' must be from %" PRId64 " to %" PRId64 ", not %s",
                             field->key, field->least, field->most, word.text));
  return i64_attribute(context_of(setting), *number);
}

static MlirAttribute read_types(const Setting *setting, TypeSet *types) {
  FOR_EACH (word, setting->words) {
    NpuType type = type_named(word->text);
    if (type == NPU_NO_TYPE)
      return NO_ATTRIBUTE(fail(word->location,
                               "unknown type '%s'; the types are i1, i8, i16, i32, i64, ui8, ui16, "
                               "ui32, ui64, f16, bf16, f32, f64, f8E4M3FN and f8E5M2",
                               word->text));
    *types |= type_bit(type);
  }
  MlirAttribute names[NPU_NO_TYPE];
  int count = 0;
  for (NpuType type = NPU_BOOL; type < NPU_NO_TYPE; type++)
    if (type_in(*types, type))
      names[count++] = string_attribute(context_of(setting), TYPES[type].name);
  return mlirArrayAttrGet(context_of(setting), count, names);
}

static Opcode opcode_in_any_case(const char *name) {
  Opcode op = OP_ADDF;
  while (op < OP_SUBSCRIPT && strcasecmp(SCALAR_OPS[op].name, name) != 0)
    op++;
  return op < OP_SUBSCRIPT ? op : NO_OPCODE;
}

static MlirAttribute read_ops(const Setting *setting, TypeSet *lacks) {
  MlirNamedAttribute entries[NO_OPCODE];
  bool seen[NO_OPCODE] = {0};
  int count = 0;
  FOR_EACH (child, setting->children) {
    Opcode op = opcode_in_any_case(child->key.text);
    if (op == NO_OPCODE || seen[op])
      return NO_ATTRIBUTE(fail(child->key.location,
                               op == NO_OPCODE ? "unknown scalar op '%s'" : "duplicate key '%s'",
                               child->key.text));
    seen[op] = true;
    MlirAttribute types = mlirAttributeGetNull();
    if (child->form == FORM_WORD && strcasecmp(child->words.items[0].text, "all") == 0) {
      lacks[op] = ~(TypeSet)0;
      types = string_attribute(context_of(setting), "all");
    } else if (expect_form(child, FORM_LIST)) {
      types = read_types(child, &lacks[op]);
    }
    if (!types.ptr)
      return types;
    entries[count++] = named(context_of(setting), SCALAR_OPS[op].name, types);
  }
  return mlirDictionaryAttrGet(context_of(setting), count, entries);
}

#define COST(key) {#key, NUMBER, true, offsetof(Workspace, key), 0, MOST_COST}

enum { MOST_COST = 4096 };

static const Field COSTS_BESIDE_OPS[] = {COST(broadcast),    COST(transposed),
                                         COST(strided_load), COST(strided_store),
                                         COST(byte_result),  COST(kept_broadcast)};

// Its key is NULL if there is no such cost.
static Field cost_named(const char *key) {
  for (int i = 0; i < COUNT(COSTS_BESIDE_OPS); i++)
    if (strcasecmp(COSTS_BESIDE_OPS[i].key, key) == 0)
      return COSTS_BESIDE_OPS[i];
  Opcode op = opcode_in_any_case(key);
  return (Field){op == NO_OPCODE ? NULL : SCALAR_OPS[op].name,    NUMBER, true,
                 offsetof(Workspace, ops) + op * sizeof(int64_t), 0,      MOST_COST};
}

static MlirAttribute read_costs(const Setting *setting, Workspace *workspace) {
  MlirNamedAttribute entries[sizeof *workspace / sizeof(int64_t)];
  bool seen[COUNT(entries)] = {0};
  int count = 0;
  FOR_EACH (child, setting->children) {
    Field cost = cost_named(child->key.text);
    if (!cost.key)
      return NO_ATTRIBUTE(
          fail(child->key.location,
               "unknown key '%s'; a workspace has scalar ops, broadcast, "
               "transposed, strided_load, strided_store, byte_result and kept_broadcast",
               child->key.text));
    if (seen[cost.offset / sizeof(int64_t)])
      return NO_ATTRIBUTE(fail(child->key.location, "duplicate key '%s'", child->key.text));
    seen[cost.offset / sizeof(int64_t)] = true;
    if (!expect_form(child, FORM_WORD))
      return mlirAttributeGetNull();
    MlirAttribute bytes = read_number(child, &cost, (int64_t *)((char *)workspace + cost.offset));
    if (!bytes.ptr)
      return bytes;
    entries[count++] = named(context_of(setting), cost.key, bytes);
  }
  return mlirDictionaryAttrGet(context_of(setting), count, entries);
}

static MlirAttribute read_field(const Setting *setting, const Field *field, Target *target) {
  void *member = (char *)target + field->offset;
  unsigned form = field->kind >= OP_MAPPING  ? FORM_MAPPING
                  : field->kind == TYPE_LIST ? FORM_LIST
                                             : FORM_WORD;
  if (!expect_form(setting, form))
    return mlirAttributeGetNull();
  switch (field->kind) {
  case NAME:
    return read_name(setting, (const char **)member);
  case NUMBER:
    return read_number(setting, field, member);
  case TYPE_LIST:
    return read_types(setting, member);
  case COSTS:
    return read_costs(setting, member);
  default:
    return read_ops(setting, member);
  }
}

static bool reject_unknown_key(Word key) {
  Arena arena = {0};
  Text known = text_new(&arena);
  for (int i = 0; i < COUNT(FIELDS); i++)
    text_print(&known, "%s%s", i ? ", " : "", FIELDS[i].key);
  fail(key.location, "unknown key '%s'; the keys are %s", key.text, known.data);
  arena_free(&arena);
  return false;
}

static int field_named(const char *key) {
  int field = 0;
  while (field < COUNT(FIELDS) && strcasecmp(FIELDS[field].key, key) != 0)
    field++;
  return field;
}

static bool check_figures(const Target *target, const Setting *const *settings) {
  if (target->alignment & (target->alignment - 1))
    return fail(settings[field_named("alignment")]->key.location,
                "'alignment' must be a power of two");
  if (target->local_memory < 4 * target->alignment)
    return fail(settings[field_named("local_memory")]->key.location,
                "'local_memory' must hold four aligned buffers at least");
  if (!target->element_types)
    return fail(settings[field_named("element_types")]->key.location, "'element_types' is empty");
  return true;
}

bool target_from_settings(const Setting *profile, Target *target) {
  *target = (Target){.chip = ""};
  const Setting *settings[COUNT(FIELDS)] = {0};
  MlirNamedAttribute entries[COUNT(FIELDS)];
  int count = 0;
  FOR_EACH (setting, profile->children) {
    int field = field_named(setting->key.text);
    if (field == COUNT(FIELDS))
      return reject_unknown_key(setting->key);
    if (settings[field])
      return fail(setting->key.location, "duplicate key '%s'", setting->key.text);
    settings[field] = setting;
    MlirAttribute value = read_field(setting, &FIELDS[field], target);
    if (!value.ptr)
      return false;
    entries[count++] = named(context_of(profile), FIELDS[field].key, value);
  }
  for (int field = 0; field < COUNT(FIELDS); field++)
    if (!settings[field] && !FIELDS[field].optional)
      return fail(profile->key.location, "missing key '%s' in this target", FIELDS[field].key);
  if (!check_figures(target, settings))
    return false;
  target->attribute = mlirDictionaryAttrGet(context_of(profile), count, entries);
  target->max_arguments = min64(target->max_arguments, MAX_KERNEL_ARGUMENTS);
  target->scalar_types &= target->element_types;
  target->element_types |= type_bit(NPU_INDEX); // Every chip can count its own elements.
  return true;
}
