// npu-translate: exports the kernels of a lowered module.
#include "driver/command.h"
#include "npu/Tools.h"
#include "support/ir.h"

#include <stdlib.h>
#include <strings.h>

static const char USAGE[] =
    "usage: npu-translate --emit=ascend|triton [FILE] [options]\n"
    "Prints the kernels of a module that npu-opt --npu-pipeline has lowered. FILE may be -.\n"
    "\n"
    "  --emit=ascend    HFusion IR for bishengir-compile\n"
    "  --emit=triton    a Python module of Triton kernels and their launchers\n"
    "  --manifest FILE  also write each kernel's arguments, blocks and flags there, as JSON\n"
    "  --target TARGET  a built-in target or a YAML file (default: the module's own)\n"
    "  -o FILE          write the kernels there\n";

typedef struct {
  NpuSource source;
  const char *format, *manifest_path, *output_path;
} Request;

static bool read_options(Arena *arena, int argc, char **argv, Request *request) {
  static const struct option options[] = {{"emit", required_argument, NULL, 'e'},
                                          {"manifest", required_argument, NULL, 'm'},
                                          {"target", required_argument, NULL, 't'},
                                          COMMON_OPTIONS};
  for (int option; (option = next_option(argc, argv, options, USAGE)) != -1;) {
    if (option == '?' || option == ':')
      return false;
    *(option == 'e'   ? &request->format
      : option == 'm' ? &request->manifest_path
      : option == 't' ? &request->source.target
                      : &request->output_path) = optarg;
  }
  if (strcasecmp(request->format, "ascend") != 0 && strcasecmp(request->format, "triton") != 0)
    return complain("choose --emit=ascend or --emit=triton");
  const char *path = input_path(argc, argv);
  return path && read_source(arena, path, &request->source);
}

static char *translate(const Request *request, NpuEmission emission) {
  char *messages, *text = npuTranslate(&request->source, false, emission, &messages);
  print_messages(messages);
  return text;
}

int npuTranslateMain(int argc, char **argv) {
  start_tool();
  Arena arena = {0};
  Request request = {.format = "", .output_path = "-"};
  char *kernels = NULL, *manifest = NULL;
  if (read_options(&arena, argc, argv, &request))
    kernels = translate(&request, strcasecmp(request.format, "ascend") == 0 ? NPU_EMIT_ASCEND
                                                                            : NPU_EMIT_TRITON);
  if (kernels && request.manifest_path)
    manifest = translate(&request, NPU_EMIT_MANIFEST);
  bool ok = kernels &&
            (!request.manifest_path ||
             (manifest && write_output(request.manifest_path, ref(manifest)))) &&
            write_output(request.output_path, ref(kernels));
  free(kernels);
  free(manifest);
  arena_free(&arena);
  return !ok;
}
