// npu-run: compiles a function and runs it on the CPU.
#include "driver/run.h"

#include "driver/arrays/arrays.h"
#include "npu/Tools.h"
#include "runtime/literal.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static const char USAGE[] =
    "usage: npu-run FILE [options]\n"
    "Compiles a function through --npu-pipeline and runs its kernels on this CPU. FILE may be -.\n"
    "Prints each result, and then each memref argument, as an MLIR literal.\n"
    "\n"
    "  --entry NAME      the function to run (default: the only public one)\n"
    "  --input LITERAL   the next argument: 'dense<[1.0, 2.0]> : tensor<2xf32>' or '0.5 : f64'\n"
    "  --input FILE      the next argument from a .npy file, or several from .npz or .safetensors\n"
    "  --seed N          fill the arguments not given with random values\n"
    "  --target TARGET   a built-in target or a YAML file (default: ascend910b4)\n"
    "  --check           also run stock MLIR's lowering, and fail if the results differ\n"
    "  --reference FILE  check against this program instead of FILE itself\n"
    "  --benchmark       print the time of a call instead of the results\n"
    "  --peers           with --benchmark, also time stock MLIR and a plain copy\n"
    "  -o FILE           write the results there: as arrays for those three endings, else as text\n"
    "\n"
    "usage: npu-run --batch FILE\n"
    "Does many runs in one process, and stops at the first that fails. Each line of FILE holds "
    "the\n"
    "arguments of one run, with tabs between them.\n";

typedef struct {
  Arena arena;
  NpuSource source, reference;
  Inputs inputs;
  const char *reference_path, *output_path;
  uint64_t seed;
  bool has_seed, checks, benchmarks, has_peers;
  NpuProgram *program, *peer;
  Tensors arguments, untouched, results;
} Run;

static bool read_seed(Run *run, const char *text) {
  char *end;
  errno = 0;
  run->seed = (uint64_t)strtoll(text, &end, 10);
  return run->has_seed =
             (*text && !*end && !errno) || complain("--seed takes a whole number, not '%s'", text);
}

static bool read_option(Run *run, int option) {
  switch (option) {
  case 'e':
    run->source.entry = optarg + (*optarg == '@');
    return true;
  case 'i':
    PUSH(&run->arena, run->inputs, optarg);
    return true;
  case 's':
    return read_seed(run, optarg);
  case 't':
    run->source.target = optarg;
    return true;
  case 'r':
    run->reference_path = optarg;
    return run->checks = true;
  case 'c':
    return run->checks = true;
  case 'p':
    return run->benchmarks = run->has_peers = true;
  case 'b':
    return run->benchmarks = true;
  case 'o':
    run->output_path = optarg;
    return true;
  case 'B':
    return complain("write `npu-run --batch FILE`, with no other argument");
  default:
    return false;
  }
}

static bool read_options(Run *run, int argc, char **argv) {
  static const struct option options[] = {
      {"entry", required_argument, NULL, 'e'}, {"input", required_argument, NULL, 'i'},
      {"seed", required_argument, NULL, 's'},  {"target", required_argument, NULL, 't'},
      {"check", no_argument, NULL, 'c'},       {"reference", required_argument, NULL, 'r'},
      {"benchmark", no_argument, NULL, 'b'},   {"peers", no_argument, NULL, 'p'},
      {"batch", optional_argument, NULL, 'B'}, COMMON_OPTIONS};
  for (int option; (option = next_option(argc, argv, options, USAGE)) != -1;)
    if (!read_option(run, option))
      return false;
  const char *path = input_path(argc, argv);
  if (!path || !read_source(&run->arena, path, &run->source))
    return false;
  run->reference = run->source;
  return !run->reference_path || read_source(&run->arena, run->reference_path, &run->reference);
}

NpuProgram *compile_program(const NpuSource *source, NpuLowering lowering) {
  char *messages;
  NpuProgram *program = npuCompile(source, lowering, &messages);
  if (lowering == NPU_KERNELS || !program)
    print_messages(messages);
  else
    free(messages);
  return program;
}

bool call_program(Arena *arena, const NpuProgram *program, Tensors arguments, Tensors *outputs,
                  bool is_quiet) {
  const NpuSignature *signature = npuSignature(program);
  NpuTensor *tensors = NEW(arena, NpuTensor, signature->resultCount + arguments.count);
  char *messages;
  if (signature->argumentCount != arguments.count)
    return complain("the reference takes %d arguments, not %d", signature->argumentCount,
                    arguments.count);
  NpuStatus status = npuRun(program, arguments.tensors, tensors, NULL, &messages);
  if (is_quiet)
    free(messages);
  else
    print_messages(messages);
  if (status != NPU_OK)
    return false;
  *outputs = (Tensors){signature->resultCount, tensors};
  for (int i = 0; i < arguments.count; i++)
    if (signature->arguments[i].isMemRef) {
      tensors[outputs->count] = arguments.tensors[i];
      tensors[outputs->count++].owner = NULL;
    }
  return true;
}

static bool outputs_fit_file(const NpuSignature *signature, const char *path) {
  int count = signature->resultCount;
  for (int i = 0; i < signature->argumentCount; i++)
    count += signature->arguments[i].isMemRef;
  const ArrayFormat *kind = array_format(path);
  return !kind || kind->holds_several || count == 1 ||
         complain("the function has %d outputs, but '%s' can hold only one; write a .npz or "
                  ".safetensors file",
                  count, path);
}

static bool write_results(Run *run) {
  if (array_format(run->output_path))
    return write_arrays(run->output_path, run->results.tensors, run->results.count);
  const NpuSignature *signature = npuSignature(run->program);
  Text text = text_new(&run->arena);
  for (int i = 0; i < run->results.count; i++) {
    print_literal(&text, &run->results.tensors[i],
                  i < signature->resultCount && signature->results[i].rank < 0);
    text_print(&text, "\n");
  }
  return write_output(run->output_path, text_ref(&text));
}

static bool prepare_arguments(Run *run, const NpuSignature *signature) {
  int64_t index_limit = 0;
  return (!run->has_seed || find_index_limit(&run->reference, &index_limit)) &&
         make_arguments(&run->arena, signature, run->inputs, run->has_seed ? &run->seed : NULL,
                        index_limit, &run->arguments) &&
         (!run->checks || copy_arguments(&run->arena, signature, run->arguments, &run->untouched));
}

static bool perform(Run *run) {
  if (!(run->program = compile_program(&run->source, NPU_KERNELS)))
    return false;
  const NpuSignature *signature = npuSignature(run->program);
  if (!outputs_fit_file(signature, run->output_path) || !prepare_arguments(run, signature) ||
      !call_program(&run->arena, run->program, run->arguments, &run->results, false))
    return false;
  if (run->checks &&
      !check_outputs(run->results, &(Reference){&run->reference, signature, run->untouched}))
    return false;
  if (!run->benchmarks)
    return write_results(run);
  return (!run->has_peers || (run->peer = compile_program(&run->reference, NPU_STOCK_FUSED))) &&
         benchmark(run->program, run->peer, run->arguments);
}

// A program's own loads and stores are not checked.
static void report_crash(int number) {
  static const char message[] =
      "error: the program crashed; check its own indices, divisors and stack buffers\n";
  (void)number;
  _exit(write(STDERR_FILENO, message, sizeof message - 1) < 0 ? 2 : 1);
}

// On a stack of its own, since the crash may be that the program's stack is full.
static void catch_crashes(void) {
  static char stack[1 << 16];
  struct sigaction action = {.sa_handler = report_crash, .sa_flags = SA_ONSTACK};
  sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
  sigaction(SIGSEGV, &action, NULL);
  sigaction(SIGFPE, &action, NULL);
}

static bool run_once(int argc, char **argv) {
  Run run = {.output_path = "-"};
  optind = 0; // Makes getopt start afresh.
  bool ok = read_options(&run, argc, argv) && perform(&run);
  release_tensors(run.arguments);
  release_tensors(run.untouched);
  release_tensors(run.results);
  npuProgramDestroy(run.program);
  npuProgramDestroy(run.peer);
  arena_free(&run.arena);
  return ok;
}

static bool run_batch(char *tool, const char *path) {
  Arena arena = {0};
  NpuSource batch = {0};
  bool ok = read_source(&arena, path, &batch);
  char *rest = (char *)batch.data;
  for (int number = 1; ok && rest; number++) {
    VEC(char *) words = {0};
    PUSH(&arena, words, tool);
    char *line = strsep(&rest, "\n");
    line[strcspn(line, "\r")] = 0;
    while (line && *line)
      PUSH(&arena, words, strsep(&line, "\t"));
    ok = words.count == 1 || run_once(words.count, words.items) ||
         complain("the run on line %d of '%s' failed", number, batch.name);
  }
  arena_free(&arena);
  return ok;
}

int npuRunMain(int argc, char **argv) {
  start_tool();
  catch_crashes();
  bool is_batch = argc == 3 && strcmp(argv[1], "--batch") == 0;
  return !(is_batch ? run_batch(argv[0], argv[2]) : run_once(argc, argv));
}
