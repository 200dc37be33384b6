// npuReadTarget and npuTargetName, of npu/Program.h.
#include "runtime/session.h"
#include "target/target.h"

static char *describe(Session *session, const Target *target, NpuTarget *facts) {
  *facts =
      (NpuTarget){.productRows = target->product_rows, .attentionKeys = target->attention_keys};
  snprintf(facts->name, sizeof facts->name, "%s", target->name);
  for (NpuType type = NPU_BOOL; type < NPU_NO_TYPE; type++)
    if (type != NPU_INDEX && type_in(target->element_types, type))
      facts->elementTypes[facts->elementTypeCount++] = TYPES[type].name;
  Text text = text_new(&session->arena);
  mlirAttributePrint(target->attribute, text_sink, &text);
  return strdup(text.data);
}

char *npuReadTarget(const char *request, NpuTarget *facts, char **messages) {
  Session session;
  Target target;
  bool ok = session_parse(&session, &(NpuSource){.data = ""}) &&
            target_select(session.root, request ? request : "", &target);
  char *profile = ok ? describe(&session, &target, facts) : NULL;
  session_close(&session, messages);
  return profile;
}

const char *npuTargetName(int index) {
  for (int i = 0; BUILTIN_TARGETS[i].name; i++)
    if (i == index)
      return BUILTIN_TARGETS[i].name;
  return NULL;
}
