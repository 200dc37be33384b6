// A profile as its readers give it: settings, with a location for each of their parts.
#ifndef NPU_TARGET_SETTINGS_H
#define NPU_TARGET_SETTINGS_H

#include "target/target.h"

typedef struct {
  const char *text;
  MlirLocation location;
} Word;

// A zero byte, which an escape can give, becomes a '?' that no key or value takes.
Word word_new(Arena *arena, MlirStringRef text, MlirLocation location);

typedef struct Setting {
  Word key;
  enum { FORM_WORD, FORM_LIST, FORM_MAPPING } form;
  VEC(Word) words;
  VEC(struct Setting) children;
} Setting;

bool target_from_settings(const Setting *profile, Target *target);
bool yaml_read_settings(Arena *arena, MlirContext context, const char *path, MlirStringRef text,
                        Setting *profile);

#endif
