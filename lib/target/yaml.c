// Reads a target file into settings. Events are taken one at a time, so that nesting and aliases
// are refused before they cost anything.
#include "target/settings.h"

#include <yaml.h>

enum { MAX_NESTING = 2 };

typedef struct {
  Arena *arena;
  MlirContext context;
  const char *path;
  MlirStringRef text;
  yaml_parser_t parser;
  yaml_event_type_t event;
  Word word;
} Reader;

static MlirLocation location_at(const Reader *reader, yaml_mark_t mark) {
  return mlirLocationFileLineColGet(reader->context, ref(reader->path), (unsigned)mark.line + 1,
                                    (unsigned)mark.column + 1);
}

// For bytes that are not text, libyaml gives only an offset.
static yaml_mark_t problem_mark(const Reader *reader) {
  if (reader->parser.error != YAML_READER_ERROR)
    return reader->parser.problem_mark;
  yaml_mark_t mark = {0};
  for (size_t at = 0; at < reader->parser.problem_offset; at++)
    mark = reader->text.data[at] == '\n'
               ? (yaml_mark_t){.line = mark.line + 1}
               : (yaml_mark_t){.line = mark.line, .column = mark.column + 1};
  return mark;
}

static bool advance(Reader *reader) {
  yaml_event_t event;
  if (!yaml_parser_parse(&reader->parser, &event))
    return fail(location_at(reader, problem_mark(reader)), "not valid YAML: %s",
                reader->parser.problem ? reader->parser.problem : "out of memory");
  reader->event = event.type;
  reader->word = (Word){"", location_at(reader, event.start_mark)};
  if (event.type == YAML_SCALAR_EVENT)
    reader->word = word_new(
        reader->arena,
        mlirStringRefCreate((const char *)event.data.scalar.value, event.data.scalar.length),
        reader->word.location);
  yaml_event_delete(&event);
  return reader->event != YAML_ALIAS_EVENT ||
         fail(reader->word.location, "a target file takes no aliases; write the value out");
}

static bool expect_word(const Reader *reader) {
  return reader->event == YAML_SCALAR_EVENT ||
         fail(reader->word.location, "expected a single word here, not a list or mapping");
}

static bool read_list(Reader *reader, Setting *setting) {
  setting->form = FORM_LIST;
  while (advance(reader)) {
    if (reader->event == YAML_SEQUENCE_END_EVENT)
      return true;
    if (!expect_word(reader))
      return false;
    PUSH(reader->arena, setting->words, reader->word);
  }
  return false;
}

static bool read_value(Reader *reader, Setting *setting, int depth) {
  if (reader->event == YAML_SCALAR_EVENT) {
    PUSH(reader->arena, setting->words, reader->word);
    return true;
  }
  if (reader->event == YAML_SEQUENCE_START_EVENT)
    return read_list(reader, setting);
  if (depth == MAX_NESTING)
    return fail(reader->word.location, "mappings nest at most %d deep in a target file",
                MAX_NESTING);
  setting->form = FORM_MAPPING;
  while (advance(reader)) {
    if (reader->event == YAML_MAPPING_END_EVENT)
      return true;
    Setting child = {.key = reader->word};
    if (!expect_word(reader) || !advance(reader) || !read_value(reader, &child, depth + 1))
      return false;
    PUSH(reader->arena, setting->children, child);
  }
  return false;
}

static bool read_document(Reader *reader, Setting *profile) {
  do {
    if (!advance(reader))
      return false;
  } while (reader->event == YAML_STREAM_START_EVENT || reader->event == YAML_DOCUMENT_START_EVENT);
  if (reader->event != YAML_MAPPING_START_EVENT)
    return fail(reader->word.location, "a target file must hold `key: value` lines");
  profile->key = reader->word;
  if (!read_value(reader, profile, 0))
    return false;
  do {
    if (!advance(reader))
      return false;
  } while (reader->event == YAML_DOCUMENT_END_EVENT);
  return reader->event == YAML_STREAM_END_EVENT ||
         fail(reader->word.location, "a target file holds one YAML document");
}

bool yaml_read_settings(Arena *arena, MlirContext context, const char *path, MlirStringRef text,
                        Setting *profile) {
  Reader reader = {.arena = arena, .context = context, .path = path, .text = text};
  if (!yaml_parser_initialize(&reader.parser))
    return fail(location_at(&reader, (yaml_mark_t){0}), "out of memory");
  yaml_parser_set_input_string(&reader.parser, (const unsigned char *)text.data, text.length);
  bool ok = read_document(&reader, profile);
  yaml_parser_delete(&reader.parser);
  return ok;
}
