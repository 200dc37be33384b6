// npuTranslate, of npu/Program.h.
#include "backend/device_module.h"
#include "passes/job.h"
#include "passes/passes.h"
#include "passes/report/report.h"
#include "runtime/session.h"

static bool has_only_kernels(Job *job, void *state) {
  (void)state;
  FOR_EACH (step, job->steps)
    if (step->loop && !step->loop->on_host && result_count(step->op))
      return fail(location_of(step->op),
                  "'%s' is not in a kernel; run npu-opt --npu-pipeline first", op_name(step->op));
  return true;
}

static bool translate(Session *session, NpuEmission emission, Text *text) {
  if (emission == NPU_EMIT_MLIR || emission == NPU_EMIT_VALUES) {
    mlirOperationPrint(session->root, text_sink, text);
    return true;
  }
  if (emission == NPU_EMIT_REPORT || emission == NPU_EMIT_GRAPH)
    return write_report(session->root, emission == NPU_EMIT_GRAPH, text);
  if (emission == NPU_EMIT_FACTS || emission == NPU_EMIT_UNFUSED_FACTS)
    return write_facts(session->root, "", text);
  Sizes sizes = {.arena = &session->arena};
  DeviceModule module;
  return job_inspect(session->root, NULL, has_only_kernels, NULL) &&
         device_module_read(&sizes, session->root, &module) &&
         (emission == NPU_EMIT_ASCEND   ? emit_ascend
          : emission == NPU_EMIT_TRITON ? emit_triton
                                        : emit_manifest)(&module, text);
}

static bool prepare(Session *session, const NpuSource *source, bool lowers, NpuEmission emission) {
  if (emission == NPU_EMIT_VALUES)
    return session_parse(session, source) && run_forward_memory(session->root);
  Target target;
  if (emission == NPU_EMIT_UNFUSED_FACTS)
    return session_open(session, source) && run_forward_memory(session->root) &&
           target_select(session->root, source->target ? source->target : "", &target);
  if (lowers)
    return session_open(session, source) && session_lower(session, source->target);
  return session_parse(session, source) &&
         run_verify_target(session->root, source->target ? source->target : "", false);
}

char *npuTranslate(const NpuSource *source, bool lowers, NpuEmission emission, char **messages) {
  Session session;
  bool ok = prepare(&session, source, lowers, emission);
  Text text = text_new(&session.arena);
  char *translated = ok && translate(&session, emission, &text) ? strdup(text.data) : NULL;
  session_close(&session, messages);
  return translated;
}
