// --npu-report lists each kernel, and says why its neighbours are not part of it.
#include "passes/report.h"

#include "analysis/views.h"
#include "kernel/fit.h"
#include "kernel/kernels.h"
#include "passes/job.h"
#include "passes/passes.h"
#include "support/file.h"

#include <errno.h>
#include <inttypes.h>

typedef struct {
  Job *job;
  Kernels kernels;
  Text *text;
  bool as_graph;
} Reporter;

static const char *title(Reporter *reporter, const Step *step) {
  Arena *arena = &reporter->job->arena;
  if (op_is(step->op, "npu.launch"))
    return format(arena, "kernel %s",
                  mlirFlatSymbolRefAttrGetValue(attribute(step->op, "kernel")).data);
  return step->loop && step->loop->on_host ? "host loop" : op_name(step->op);
}

static const char *operations(Arena *arena, const Loop *loop) {
  int counts[NO_OPCODE] = {0};
  FOR_EACH (node, loop->body.nodes)
    counts[node->op]++;
  Text text = text_new(arena);
  FOR_EACH (node, loop->body.nodes) {
    if (node->op >= OP_SUBSCRIPT || !counts[node->op])
      continue;
    text_print(&text, "%s%s", text.length ? ", " : "", strchr(SCALAR_OPS[node->op].name, '.') + 1);
    if (counts[node->op] > 1)
      text_print(&text, " x%d", counts[node->op]);
    counts[node->op] = 0;
  }
  return text.length ? text.data : loop->inputs.count ? "copy" : "fill";
}

static const char *traffic(Arena *arena, const Loop *loop) {
  int64_t bytes = loop_traffic(loop);
  if (bytes != DYNAMIC)
    return format(arena, "%" PRId64 " bytes", bytes);
  int each = 0;
  FOR_EACH (input, loop->inputs)
    each += input->map.rows ? TYPES[input->type].bytes : 0;
  FOR_EACH (output, loop->outputs)
    each += TYPES[output->type].bytes;
  return format(arena, "up to %d bytes an element", each);
}

static const Loop *loop_of(Reporter *reporter, const Step *step) {
  return op_is(step->op, "npu.launch") ? kernel_of_launch(&reporter->kernels, step->op)
                                       : step->loop;
}

static const char *why_apart(Reporter *reporter, const Step *source, const Step *step,
                             const Access *input, MlirValue value) {
  const Loop *producer = loop_of(reporter, source), *loop = loop_of(reporter, step);
  const Target *target = reporter->job->target;
  if (!producer)
    return source->obstacle ? format(&reporter->job->arena, "it %s", source->obstacle)
                            : "it is not pointwise";
  if (producer->on_host != loop->on_host)
    return "one runs on the host and the other on the device";
  if (mlirOperationGetBlock(source->op).ptr != mlirOperationGetBlock(step->op).ptr)
    return "it is in another block";
  if (is_mutable(&reporter->job->placement, value))
    return "a store can change its result";
  if (input->kind == ACCESS_TABLE)
    return "its result is read at computed indices";
  for (; is_tensor_view(definition(value)); value = operand(definition(value), 0))
    if (op_is(definition(value), "tensor.extract_slice"))
      return "its result is sliced, and recomputing it does not pay";
  if (producer->reduced || loop->reduced)
    return "their rows differ, or another op must run between them";
  if (!is_flat(loop, input))
    return "its result is broadcast or transposed, and recomputing it does not pay";
  if (producer->body.nodes.count + loop->body.nodes.count > MAX_KERNEL_NODES ||
      producer->inputs.count + producer->outputs.count + loop->inputs.count + loop->outputs.count -
              2 >
          operand_limit(target, loop->rank) ||
      loop_step_bytes(producer) + loop_step_bytes(loop) > step_byte_limit(target))
    return "together they exceed the target's limits";
  return "another op must run between them, or a reshape parts their loops";
}

static void report_neighbours(Reporter *reporter, const Step *step, const Loop *loop) {
  Job *job = reporter->job;
  FOR_EACH (input, loop->inputs) {
    MlirValue value = step->loop ? input->value : operand(step->op, argument_number(input));
    const Step *source = is_shaped(value) ? job_source(job, memory_root(value)) : NULL;
    if (!source || op_is(source->op, "arith.constant") || op_is(source->op, "npu.alloc"))
      continue;
    const char *why = why_apart(reporter, source, step, input, value);
    if (!reporter->as_graph) {
      text_print(reporter->text, "  not fused with %s at %s: %s\n", title(reporter, source),
                 location_text(&job->arena, location_of(source->op)), why);
      continue;
    }
    text_print(reporter->text, "  n%d -> n%d [label=", job_index(job, source),
               job_index(job, step));
    text_quote(reporter->text, ref(why));
    text_print(reporter->text, "];\n");
  }
}

static void report_node(Reporter *reporter, const Step *step, const char *details,
                        const char *style) {
  const char *place = location_text(&reporter->job->arena, location_of(step->op));
  if (!reporter->as_graph) {
    text_print(reporter->text, "%s at %s\n  %s\n", title(reporter, step), place, details);
    return;
  }
  text_print(reporter->text, "  n%d [%s, label=", job_index(reporter->job, step), style);
  text_quote(reporter->text, ref(format(&reporter->job->arena, "%s\n%s", title(reporter, step),
                                        *details ? details : place)));
  text_print(reporter->text, "];\n");
}

static void report_scalar(Reporter *reporter, MlirValue scalar) {
  MlirOperation op = definition(scalar);
  if (!op_in(op, "arith.") && !op_in(op, "math.") && !op_is(op, "npu.item"))
    return;
  MlirValue origin = scalar;
  while (definition(origin).ptr && !is_shaped(origin) && operand_count(definition(origin)))
    origin = operand(definition(origin), 0);
  text_print(reporter->text,
             "  host scalar at %s: %s%s is prepared on the host and passed by value as %s\n",
             location_text(&reporter->job->arena, location_of(op)),
             is_shaped(origin) ? "a 0-D " : "a ", TYPES[type_of(origin)].name,
             TYPES[type_of(scalar)].name);
}

static bool report_step(Reporter *reporter, const Step *step) {
  Arena *arena = &reporter->job->arena;
  bool launches = op_is(step->op, "npu.launch");
  if (!launches && !step->loop) {
    if (reporter->as_graph &&
        (op_in(step->op, "linalg.") || op_is(step->op, "tensor.insert_slice")))
      report_node(reporter, step, "", "shape=ellipse");
    return true;
  }
  const Loop *loop = loop_of(reporter, step);
  if (!loop)
    return false;
  const char *details =
      format(arena, "%s; moves %s", operations(arena, loop), traffic(arena, loop));
  if (launches)
    details = format(arena, "%s; tile %" PRId64 ", %" PRId64 " blocks", details,
                     integer_attribute(kernel_op(loop), "tile"),
                     integer_attribute(kernel_op(loop), "blocks"));
  report_node(reporter, step, details, launches ? "shape=box" : "shape=box, style=dashed");
  for (int i = 0; launches && !reporter->as_graph && i < operand_count(step->op); i++)
    if (!is_shaped(operand(step->op, i)))
      report_scalar(reporter, operand(step->op, i));
  report_neighbours(reporter, step, loop);
  return true;
}

static bool report(Job *job, void *state) {
  Reporter *reporter = state;
  reporter->job = job;
  reporter->kernels.sizes = &job->sizes;
  if (reporter->as_graph)
    text_print(reporter->text, "digraph kernels {\n");
  FOR_EACH (step, job->steps)
    if (!report_step(reporter, step))
      return false;
  if (reporter->as_graph)
    text_print(reporter->text, "}\n");
  return true;
}

bool write_report(MlirOperation module, bool as_graph, Text *text) {
  Target target;
  Reporter reporter = {.text = text, .as_graph = as_graph};
  return target_select(module, "", &target) && job_inspect(module, &target, report, &reporter);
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
