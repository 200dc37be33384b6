// A parsed module, and the messages that working on it has given.
#ifndef NPU_RUNTIME_SESSION_H
#define NPU_RUNTIME_SESSION_H

#include "npu/Program.h"
#include "support/ir.h"

#include <fenv.h>

typedef struct {
  Arena arena;
  MlirContext context;
  MlirDiagnosticHandlerID handler;
  int uses; // Of the context.
  MlirModule module;
  MlirOperation root;
  Text messages;
  fenv_t callers_mode; // A mode such as flush-to-zero must not reach the constants that are folded.
} Session;

// Close the session whatever these return. The second also lowers TOSA to linalg.
bool session_parse(Session *session, const NpuSource *source);
bool session_open(Session *session, const NpuSource *source);
void session_close(Session *session, char **messages);

// Runs --npu-pipeline.
bool session_lower(Session *session, const char *target);
// The function named `name`, or the only public one if that is NULL. Null after an error.
MlirOperation session_entry(Session *session, const char *name);

bool run_pipeline(MlirOperation module, const char *passes);

#endif
