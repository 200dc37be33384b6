// --npu-report lists each kernel, and says why its neighbours are not part of it.
#include "passes/report/report.h"

#include "passes/passes.h"
#include "passes/report/survey.h"
#include "support/file.h"

#include <errno.h>
#include <inttypes.h>

static const char *traffic(Arena *arena, const Work *work) {
  if (work->bytes != DYNAMIC)
    return format(arena, "%" PRId64 " bytes", work->bytes);
  int each = 0;
  FOR_EACH (input, work->loop->inputs)
    each += input->map.rows ? TYPES[input->type].bytes : 0;
  FOR_EACH (output, work->loop->outputs)
    each += TYPES[output->type].bytes;
  return format(arena, "up to %d bytes an element", each);
}

static const char *details(Arena *arena, const Work *work) {
  const char *text =
      format(arena, "%s; moves %s", loop_operations(arena, work->loop), traffic(arena, work));
  if (work->kind != WORK_KERNEL)
    return text;
  return format(arena, "%s; tile %" PRId64 ", %" PRId64 " blocks", text,
                integer_attribute(kernel_op(work->loop), "tile"),
                integer_attribute(kernel_op(work->loop), "blocks"));
}

static const char *place_of(Arena *arena, MlirOperation op) {
  return location_text(arena, location_of(op));
}

static void write_loop(Arena *arena, const Work *work, Text *text) {
  text_print(text, "%s at %s\n  %s\n", step_title(arena, work->step),
             place_of(arena, work->step->op), details(arena, work));
  FOR_EACH (scalar, work->scalars)
    text_print(
        text, "  host scalar at %s: %s%s is prepared on the host and passed by value as %s\n",
        place_of(arena, definition(scalar->passed)), is_shaped(scalar->origin) ? "a 0-D " : "a ",
        TYPES[type_of(scalar->origin)].name, TYPES[type_of(scalar->passed)].name);
  FOR_EACH (neighbour, work->neighbours)
    text_print(text, "  not fused with %s at %s: %s\n", step_title(arena, neighbour->source),
               place_of(arena, neighbour->source->op), neighbour->why);
}

static bool write_text(Job *job, void *text) {
  Survey survey = {0};
  if (!survey_work(job, &survey))
    return false;
  FOR_EACH (work, survey)
    if (work->loop)
      write_loop(&job->arena, work, text);
  return true;
}

static void draw_node(Job *job, const Work *work, Text *text) {
  Arena *arena = &job->arena;
  const char *style = work->kind == WORK_OP       ? "shape=ellipse"
                      : work->kind == WORK_KERNEL ? "shape=box"
                                                  : "shape=box, style=dashed";
  const char *caption = work->loop ? details(arena, work) : place_of(arena, work->step->op);
  text_print(text, "  n%d [%s, label=", job_index(job, work->step), style);
  text_quote(text, ref(format(arena, "%s\n%s", step_title(arena, work->step), caption)));
  text_print(text, "];\n");
}

// The work that gives a value, through any views and buffers; or NULL.
static const Step *producer_of(const Job *job, const Map *drawn, MlirValue value) {
  for (const Step *step; (step = job_source(job, value)); value = operand(step->op, 0)) {
    if (map_get(drawn, step, 0))
      return step;
    if (!operand_count(step->op) || !is_shaped(operand(step->op, 0)))
      break;
  }
  return NULL;
}

static void draw_edges(Job *job, const Map *drawn, const Work *work, Text *text) {
  MlirOperation op = work->step->op;
  int first_destination = work->loop ? glue_first_destination(op) : -1;
  for (int i = 0; i < (first_destination < 0 ? operand_count(op) : first_destination); i++) {
    const Step *source = producer_of(job, drawn, operand(op, i));
    if (!source)
      continue;
    const char *why = "";
    FOR_EACH (neighbour, work->neighbours)
      why = neighbour->source == source ? neighbour->why : why;
    text_print(text, "  n%d -> n%d [label=", job_index(job, source), job_index(job, work->step));
    text_quote(text, ref(why));
    text_print(text, "];\n");
  }
}

static bool write_graph(Job *job, void *text) {
  Survey survey = {0};
  Map drawn = {0};
  if (!survey_work(job, &survey))
    return false;
  text_print(text, "digraph kernels {\n");
  FOR_EACH (work, survey) {
    draw_node(job, work, text);
    draw_edges(job, &drawn, work, text);
    map_put(&job->arena, &drawn, work->step, 0, work);
  }
  text_print(text, "}\n");
  return true;
}

bool write_report(MlirOperation module, bool as_graph, Text *text) {
  Target target;
  return target_select(module, "", &target) &&
         job_inspect(module, &target, as_graph ? write_graph : write_text, text);
}

bool run_report(MlirOperation module, const char *path) {
  Arena arena = {0};
  Text text = text_new(&arena);
  const char *extension = strrchr(path, '.');
  bool ok = write_report(module, extension && strcmp(extension, ".dot") == 0, &text);
  if (ok && strcmp(path, "-") == 0)
    fputs(text.data, stderr);
  else if (ok && !write_file(path, text_ref(&text)))
    ok = fail(location_of(module), "cannot write the report to '%s': %s", path, strerror(errno));
  arena_free(&arena);
  return ok;
}
