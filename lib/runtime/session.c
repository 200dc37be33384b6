#include "runtime/session.h"

#include "mlir-c/Pass.h"
#include "npu/Dialect.h"
#include "passes/passes.h"
#include "support/bracket_depth.h"

#include <pthread.h>
#include <stdlib.h>

#define LOWER_TOSA                                                                                 \
  "func.func(tosa-to-linalg-named,tosa-to-linalg,tosa-to-arith{include-apply-rescale},tosa-to-"    \
  "tensor,tosa-to-scf),canonicalize"

// A context takes milliseconds to set up, but keeps every type and attribute that it has seen. So
// one is kept between small modules, and only for a while.
enum { MOST_USES = 512, LARGEST_SHARED_SOURCE = 1 << 18 };

static struct {
  pthread_mutex_t lock;
  MlirContext context;
  int uses;
} spare = {PTHREAD_MUTEX_INITIALIZER};

static void swap_with_spare(Session *session) {
  if (pthread_mutex_trylock(&spare.lock) != 0)
    return;
  MlirContext context = spare.context;
  int uses = spare.uses;
  spare.context = session->context;
  spare.uses = session->uses;
  session->context = context;
  session->uses = uses;
  pthread_mutex_unlock(&spare.lock);
}

static MlirLogicalResult record(MlirDiagnostic diagnostic, void *data) {
  static const char *const severities[] = {[MlirDiagnosticError] = "error",
                                           [MlirDiagnosticWarning] = "warning",
                                           [MlirDiagnosticNote] = "note",
                                           [MlirDiagnosticRemark] = "remark"};
  Session *session = data;
  const char *where = location_text(&session->arena, mlirDiagnosticGetLocation(diagnostic));
  text_print(&session->messages, "%s%s%s: ", where, *where ? ": " : "",
             severities[mlirDiagnosticGetSeverity(diagnostic)]);
  mlirDiagnosticPrint(diagnostic, text_sink, &session->messages);
  text_print(&session->messages, "\n");
  return mlirLogicalResultSuccess();
}

bool run_pipeline(MlirOperation module, const char *passes) {
  Arena arena = {0};
  Text problem = text_new(&arena);
  npuRegisterPasses();
  glue_register_upstream_passes();
  MlirPassManager manager = mlirPassManagerCreate(mlirOperationGetContext(module));
  bool ok = mlirLogicalResultIsSuccess(mlirOpPassManagerAddPipeline(
                mlirPassManagerGetAsOpPassManager(manager), ref(passes), text_sink, &problem))
                ? mlirLogicalResultIsSuccess(mlirPassManagerRunOnOp(manager, module))
                : fail(location_of(module), "%s", problem.data);
  mlirPassManagerDestroy(manager);
  arena_free(&arena);
  return ok;
}

static bool holds_tosa(Session *session) {
  Ops ops = host_ops(&session->arena, session->root);
  FOR_EACH (op, ops)
    if (op_in(*op, "tosa."))
      return true;
  return false;
}

bool session_parse(Session *session, const NpuSource *source) {
  *session = (Session){0};
  fegetenv(&session->callers_mode);
  fesetenv(FE_DFL_ENV);
  session->messages = text_new(&session->arena);
  if (source->length <= LARGEST_SHARED_SOURCE)
    swap_with_spare(session);
  if (!session->context.ptr) {
    session->context = glue_create_context();
    session->uses = source->length <= LARGEST_SHARED_SOURCE ? 0 : MOST_USES;
  }
  session->handler = mlirContextAttachDiagnosticHandler(session->context, record, session, NULL);
  MlirStringRef text = mlirStringRefCreate(source->data, source->length);
  const char *name = source->name ? source->name : "";
  char *refusal = bracket_depth_error(text, name);
  if (refusal) {
    text_print(&session->messages, "%s", refusal);
    free(refusal);
    return false;
  }
  session->module = glue_parse(session->context, text, name);
  if (!session->module.ptr)
    return false;
  session->root = mlirModuleGetOperation(session->module);
  return true;
}

bool session_open(Session *session, const NpuSource *source) {
  return session_parse(session, source) &&
         (!holds_tosa(session) || run_pipeline(session->root, LOWER_TOSA));
}

void session_close(Session *session, char **messages) {
  *messages = session->messages.length ? strdup(session->messages.data) : NULL;
  if (session->module.ptr)
    mlirModuleDestroy(session->module);
  mlirContextDetachDiagnosticHandler(session->context, session->handler);
  if (++session->uses < MOST_USES)
    swap_with_spare(session);
  if (session->context.ptr)
    mlirContextDestroy(session->context);
  arena_free(&session->arena);
  fesetenv(&session->callers_mode);
}

bool session_lower(Session *session, const char *target) {
  MlirOperation root = session->root;
  return run_forward_memory(root) && run_promote_types(root, target ? target : "") &&
         run_legalize_scalars(root, "") && run_fuse_pointwise(root, "") &&
         run_concretize_allocs(root, "") && run_lower_to_kernels(root, "") &&
         run_verify_target(root, "", false) && mlirOperationVerify(root);
}

MlirOperation session_entry(Session *session, const char *name) {
  MlirOperation found = NO_OP;
  Text candidates = text_new(&session->arena);
  int count = 0;
  FOR_OPS (op, first_block(session->root)) {
    if (!op_is(op, "func.func") || !first_block(op).ptr)
      continue;
    MlirAttribute visibility = attribute(op, "sym_visibility");
    text_print(&candidates, "%s'%s'", candidates.length ? ", " : "", symbol_name(op).data);
    if (name ? ref_is(symbol_name(op), name)
             : !visibility.ptr || ref_is(mlirStringAttrGetValue(visibility), "public")) {
      found = op;
      count++;
    }
  }
  if (count == 1)
    return found;
  const char *known = candidates.length ? candidates.data : "none";
  if (name)
    fail(location_of(session->root), "no function is named '%s'; the module has %s", name, known);
  else
    fail(location_of(session->root), "the module has %d public functions; choose an entry from %s",
         count, known);
  return NO_OP;
}
