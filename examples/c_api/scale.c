// Compiles a function once, and runs it at two sizes.
#include <npu/Program.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char SOURCE[] = "func.func @scale(%x: tensor<?xf32>, %s: f64) -> tensor<?xf32> {\n"
                             "  %y = npu.mul %x, %s : (tensor<?xf32>, f64) -> tensor<?xf32>\n"
                             "  return %y : tensor<?xf32>\n"
                             "}\n";

static void show(char *messages) {
  if (messages)
    fputs(messages, stderr);
  free(messages);
}

static bool scale(const NpuProgram *program, float *numbers, int64_t count, double factor) {
  NpuTensor arguments[] = {
      {.data = numbers, .type = NPU_F32, .rank = 1, .sizes = {count}, .strides = {1}},
      {.data = &factor, .type = NPU_F64},
  };
  NpuTensor scaled;
  char *messages;
  NpuStatus status = npuRun(program, arguments, &scaled, NULL, &messages);
  show(messages);
  if (status != NPU_OK)
    return false;
  for (int64_t i = 0; i < scaled.sizes[0]; i++)
    printf("%g%c", ((float *)scaled.data)[i * scaled.strides[0]], i + 1 < count ? ' ' : '\n');
  npuRelease(scaled.owner);
  return true;
}

int main(void) {
  char *messages;
  NpuSource source = {.data = SOURCE, .length = strlen(SOURCE), .target = "ascend910b4"};
  NpuProgram *program = npuCompile(&source, NPU_KERNELS, &messages);
  show(messages);
  float numbers[] = {1, 2, 3, 4};
  bool ok = program && scale(program, numbers, 2, 0.5) && scale(program, numbers, 4, -3);
  npuProgramDestroy(program);
  return !ok;
}
