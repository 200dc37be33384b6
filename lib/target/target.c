// Finds the profile that an op is compiled for.
#include "target/target.h"

#include "support/file.h"
#include "target/settings.h"

#include <errno.h>
#include <inttypes.h>
#include <strings.h>

enum { MAX_FILE_BYTES = 1 << 16, MOST_ATTRIBUTE_PARTS = 4096 };

static Word word_of(Arena *arena, MlirAttribute value, MlirLocation location) {
  if (mlirAttributeIsAString(value))
    return word_new(arena, mlirStringAttrGetValue(value), location);
  if (mlirAttributeIsAInteger(value) && element_type(mlirAttributeGetType(value)) == NPU_I64)
    return (Word){format(arena, "%" PRId64, mlirIntegerAttrGetValueInt(value)), location};
  return (Word){"?", location};
}

// Aliases can make a short text stand for a huge attribute, so each part takes from `room`.
static Setting setting_of(Arena *arena, Word key, MlirAttribute value, int *room) {
  Setting setting = {.key = key};
  if (mlirAttributeIsADictionary(value)) {
    setting.form = FORM_MAPPING;
    for (intptr_t i = 0; i < mlirDictionaryAttrGetNumElements(value) && --*room >= 0; i++) {
      MlirNamedAttribute entry = mlirDictionaryAttrGetElement(value, i);
      Word name = {mlirIdentifierStr(entry.name).data, key.location};
      PUSH(arena, setting.children, setting_of(arena, name, entry.attribute, room));
    }
  } else if (mlirAttributeIsAArray(value)) {
    setting.form = FORM_LIST;
    for (intptr_t i = 0; i < mlirArrayAttrGetNumElements(value) && --*room >= 0; i++)
      PUSH(arena, setting.words, word_of(arena, mlirArrayAttrGetElement(value, i), key.location));
  } else {
    PUSH(arena, setting.words, word_of(arena, value, key.location));
  }
  return setting;
}

bool target_from_attribute(MlirAttribute profile, MlirLocation location, Target *target) {
  Arena arena = {0};
  int room = MOST_ATTRIBUTE_PARTS;
  Setting settings = setting_of(&arena, (Word){"npu.target", location}, profile, &room);
  bool ok = room >= 0 ? target_from_settings(&settings, target)
                      : fail(location, "'npu.target' has more than %d parts", MOST_ATTRIBUTE_PARTS);
  arena_free(&arena);
  return ok;
}

static bool find_text(const char *request, MlirLocation location, Text *text) {
  Text known = text_new(text->arena);
  for (const BuiltinTarget *builtin = BUILTIN_TARGETS; builtin->name; builtin++) {
    if (strcasecmp(builtin->name, request) == 0) {
      text_sink(ref(builtin->text), text);
      return true;
    }
    text_print(&known, "%s, ", builtin->name);
  }
  if (read_file(request, MAX_FILE_BYTES, text))
    return true;
  if (errno == ENOENT && !strpbrk(request, "./"))
    return fail(location, "unknown target '%s'; the targets are %sor the path of a YAML file",
                request, known.data);
  return fail(location, "cannot read the target file '%s': %s", request,
              errno == EFBIG ? "it is larger than 64 KiB" : strerror(errno));
}

static bool load(const char *request, MlirLocation location, Target *target) {
  Arena arena = {0};
  Text text = text_new(&arena);
  Setting settings = {0};
  bool ok = find_text(request, location, &text) &&
            yaml_read_settings(&arena, mlirLocationGetContext(location), request, text_ref(&text),
                               &settings) &&
            target_from_settings(&settings, target);
  arena_free(&arena);
  return ok;
}

bool target_select(MlirOperation op, const char *request, Target *target) {
  MlirAttribute recorded = mlirAttributeGetNull();
  for (MlirOperation at = op; at.ptr && !recorded.ptr; at = mlirOperationGetParentOperation(at))
    recorded = attribute(at, "npu.target");
  bool ok = !*request && recorded.ptr
                ? target_from_attribute(recorded, location_of(op), target)
                : load(*request ? request : DEFAULT_TARGET, location_of(op), target);
  if (ok && op_is(op, "builtin.module"))
    mlirOperationSetAttributeByName(op, ref("npu.target"), target->attribute);
  return ok;
}
