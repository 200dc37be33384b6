// The state of printing one kernel, and what its files share.
#ifndef NPU_BACKEND_TRITON_PRINTER_H
#define NPU_BACKEND_TRITON_PRINTER_H

#include "backend/triton/triton.h"

// A size, a stride or a count. Those that are not constant reach the kernel as parameters.
typedef struct {
  int64_t value;    // Without arguments, only a constant has one.
  const char *text; // How the launcher computes it; NULL for a constant.
} Number;

typedef struct {
  const char *name;
  Number blocks;
} Launch;

typedef struct {
  Arena *arena;
  Text *text;
  int depth;
  const Target *target;
  const DeviceKernel *kernel;
  const char *name;
  const Loop *loop;                  // Expanded.
  const NpuTensor *const *arguments; // NULL for contiguous ones of any size.
  Bounds bounds;
  Schedule schedule;
  unsigned *dims; // For each node.
  VEC(Number) parameters;
  VEC(Launch) launches;
  Ints partials; // The reductions whose partial results the launches share.
  bool checks_indices;
  bool is_unmasked;                      // The tile being printed is whole.
  const char *counters[2][NPU_MAX_RANK]; // For each side's axes, in the tile being printed.
} Printer;

// triton-ascend keeps an assertion only in its debugging mode. So there a kernel sets a flag, and
// the launcher indexes a tensor of one element with it: the error is then eager's own.
static inline bool has_fault_flag(const Printer *printer) {
  return printer->checks_indices && blocks_loop(printer->target);
}

// A tile of one row is printed with one dimension, and its row's values as scalars.
static inline bool is_flat_tile(const Printer *printer) {
  Lanes rows = printer->schedule.lanes[ROWS];
  return printer->schedule.rank == 1 || (rows.tile == 1 && rows.side == PARALLEL);
}

void line(Printer *printer, const char *format, ...) PRINTF(2);

// numbers.c

static inline Number constant_number(int64_t value) { return (Number){value, NULL}; }
static inline bool is_number(Number number, int64_t value) {
  return !number.text && number.value == value;
}
Number number_sum(const Printer *printer, Number a, Number b);
Number number_product(const Printer *printer, Number a, Number b);
Number number_ceil_div(const Printer *printer, Number a, int64_t b);
// As the launcher spells it, and as the kernel does.
const char *in_launcher(const Printer *printer, Number number);
const char *in_kernel(Printer *printer, Number number);

Number axis_size(const Printer *printer, int axis);
Number operand_size(const Printer *printer, int operand, int dim);
Number operand_stride(const Printer *printer, int operand, int dim);
Number joined_size(const Printer *printer, const Axes *axes, int first, int count);
// How far a stream moves along one of the loop's axes; for -1, where it starts.
Number stream_step(const Printer *printer, int stream, int axis);
Number tiles_on(const Printer *printer, Side side);
// Whether the launcher must choose the width of positions, as the constant INDEX.
bool has_open_width(const Printer *printer);

// tile.c

// Defines the counters and masks of a side, for the tile with the given number.
void print_position(Printer *printer, Side side, const char *tile);
// Which lanes exist, along the given dimensions of the tile; NULL if all do.
const char *mask_text(const Printer *printer, unsigned dims);
// 0 to `count` along one dimension of the tile.
const char *range_text(const Printer *printer, int dim, int64_t count);
const char *widened(const Printer *printer, const char *position);
// `hint` is more arguments for loads, or "".
void print_node(Printer *printer, int node, const char *hint);
// Its value is not used, so it may be stale.
void print_warming_load(Printer *printer, int input);
// For an input that has been loaded early. It loads nothing.
void print_empty_reload(Printer *printer, int node);
void print_store(Printer *printer, int output);

// launcher.c

// Such as "arg0, arg1". The tensors among them get the given name.
const char *argument_list(const Printer *printer, const char *tensor_name);
// Puts before the code the imports of prelude.py, and those of its definitions that the code uses.
void print_module(const char *summary, const Text *code, Text *text);

// kernel.c

// Prints the functions, and lists their launches.
void print_functions(Printer *printer);

#endif
