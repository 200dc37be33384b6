// The report as JSON, which the Python package reads.
#include "passes/report/report.h"
#include "passes/report/survey.h"

#include <inttypes.h>

// Starts a member of an object, or with no key an element of an array.
static void begin(Text *text, const char *key) {
  if (!strchr("[{", text->data[text->length - 1]))
    text_print(text, ",");
  if (key)
    text_print(text, "\"%s\":", key);
}

static void open_nested(Text *text, const char *key, char bracket) {
  begin(text, key);
  text_print(text, "%c", bracket);
}

static void put_plain(Text *text, const char *key, const char *value) {
  begin(text, key);
  text_print(text, "%s", value);
}

static void put_string(Text *text, const char *key, const char *string) {
  begin(text, key);
  if (string)
    text_quote(text, ref(string));
  else
    text_print(text, "null");
}

static void put_number(Text *text, const char *key, int64_t number) {
  put_plain(text, key, number == DYNAMIC ? "null" : format(text->arena, "%" PRId64, number));
}

static void put_place(Text *text, const char *key, MlirLocation location) {
  put_string(text, key, location_text(text->arena, location));
}

static void put_each_place(Text *text, MlirLocation location) {
  if (!mlirLocationIsAFused(location)) {
    put_place(text, NULL, location);
    return;
  }
  unsigned count = mlirLocationFusedGetNumLocations(location);
  MlirLocation *parts = NEW(text->arena, MlirLocation, count);
  mlirLocationFusedGetLocations(location, parts);
  for (unsigned i = 0; i < count; i++)
    put_each_place(text, parts[i]);
}

// The steps whose last bits differ between right implementations, by the C library's names.
static void put_inexact(Text *text, const Loop *loop) {
  open_nested(text, "inexact", '[');
  FOR_EACH (node, loop->body.nodes) {
    const ScalarOp *op = &SCALAR_OPS[node->op];
    if (node->op == OP_REDUCE && (node->detail == OP_ADDF || node->detail == OP_MULF))
      put_string(text, NULL, "reduce");
    else if (op->kind == KIND_APPROXIMATE)
      put_string(text, NULL, op->library_name ? op->library_name : strchr(op->name, '.') + 1);
  }
  text_print(text, "]");
}

static void put_kernel(Text *text, const Work *work) {
  put_number(text, "tile", integer_attribute(kernel_op(work->loop), "tile"));
  put_number(text, "blocks", integer_attribute(kernel_op(work->loop), "blocks"));
  open_nested(text, "is_tensor", '['); // For each argument.
  for (int i = 0; i < operand_count(work->step->op); i++)
    put_plain(text, NULL, is_shaped(operand(work->step->op, i)) ? "true" : "false");
  text_print(text, "]");
  open_nested(text, "scalars", '[');
  FOR_EACH (scalar, work->scalars) {
    open_nested(text, NULL, '{');
    put_place(text, "place", location_of(definition(scalar->passed)));
    put_plain(text, "is_tensor", is_shaped(scalar->origin) ? "true" : "false");
    put_string(text, "from", TYPES[type_of(scalar->origin)].name);
    put_string(text, "to", TYPES[type_of(scalar->passed)].name);
    text_print(text, "}");
  }
  text_print(text, "]");
}

static void put_work(Text *text, const Work *work) {
  static const char *const kinds[] = {"kernel", "host loop", "loop", "op"};
  MlirOperation op = work->step->op;
  open_nested(text, NULL, '{');
  put_string(text, "kind",
             work->kind == WORK_HOST_LOOP && !work->loop->rank ? "host scalar" : kinds[work->kind]);
  put_string(text, "name", work->kind == WORK_KERNEL ? launched_name(op) : work_name(op));
  put_number(text, "bytes", work->bytes);
  open_nested(text, "places", '[');
  put_each_place(text, location_of(op));
  text_print(text, "]");
  if (work->loop) {
    put_string(text, "operations", loop_operations(text->arena, work->loop));
    put_inexact(text, work->loop);
  }
  if (work->kind == WORK_KERNEL)
    put_kernel(text, work);
  open_nested(text, "apart", '[');
  FOR_EACH (neighbour, work->neighbours) {
    open_nested(text, NULL, '{');
    put_string(text, "from", step_title(text->arena, neighbour->source));
    put_place(text, "place", location_of(neighbour->source->op));
    put_string(text, "why", neighbour->why);
    text_print(text, "}");
  }
  text_print(text, "]}");
}

static void put_misfits(Job *job, const Step *step, Text *text) {
  static const char *const kinds[] = {"type", "op", "host"};
  Misfits misfits = find_misfits(job, step);
  FOR_EACH (misfit, misfits) {
    open_nested(text, NULL, '{');
    put_string(text, "op", step_title(text->arena, step));
    put_place(text, "place", misfit->location); // It may be inside the op's body.
    put_place(text, "op_place", location_of(step->op));
    put_string(text, "kind", kinds[misfit->kind]);
    put_string(text, "cause", misfit->cause);
    text_print(text, "}");
  }
}

static bool put_facts(Job *job, void *text) {
  Survey survey = {0};
  if (!survey_work(job, &survey))
    return false;
  text_print(text, "{");
  put_string(text, "target", job->target->name);
  open_nested(text, "element_types", '[');
  for (NpuType type = NPU_BOOL; type < NPU_NO_TYPE; type++)
    if (type_in(job->target->element_types, type))
      put_string(text, NULL, TYPES[type].name);
  text_print(text, "]");
  open_nested(text, "kernels", '['); // In the order that numbers them.
  FOR_EACH (step, job->steps)
    if (op_is(step->op, "npu.kernel"))
      put_string(text, NULL, symbol_name(step->op).data);
  text_print(text, "]");
  open_nested(text, "work", '[');
  FOR_EACH (work, survey)
    put_work(text, work);
  text_print(text, "]");
  open_nested(text, "misfits", '[');
  FOR_EACH (step, job->steps)
    put_misfits(job, step, text);
  text_print(text, "]}\n");
  return true;
}

bool write_facts(MlirOperation module, const char *request, Text *text) {
  Target target;
  return target_select(module, request, &target) && job_inspect(module, &target, put_facts, text);
}
