// Runs an exported image model, such as ResNet-18, on one image of raw f32 numbers. Prints a score
// for each class, a line each.
//
//   classify model.mlir image.f32
#include <npu/Program.h>

#include <stdio.h>
#include <stdlib.h>

// With a zero byte after the contents, so that npuCompile need not copy them.
static char *read_file(const char *path, size_t *length) {
  FILE *file = fopen(path, "rb");
  long size = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
  char *data = size >= 0 && fseek(file, 0, SEEK_SET) == 0 ? calloc((size_t)size + 1, 1) : NULL;
  if (!data || fread(data, 1, (size_t)size, file) != (size_t)size) {
    perror(path);
    exit(1);
  }
  fclose(file);
  *length = (size_t)size;
  return data;
}

static void require(bool holds, const char *message) {
  if (!holds) {
    fputs(message, stderr);
    exit(1);
  }
}

int main(int argc, char **argv) {
  require(argc == 3, "usage: classify MODEL.mlir IMAGE.f32\n");
  size_t length;
  char *messages, *text = read_file(argv[1], &length);
  NpuSource source = {.data = text, .length = length + 1, .name = argv[1], .target = "cpu"};
  NpuProgram *program = npuCompile(&source, NPU_KERNELS, &messages);
  require(program != NULL, messages);
  free(messages);
  free(text);

  const NpuSignature *signature = npuSignature(program);
  require(signature->argumentCount == 1 && signature->resultCount == 1 &&
              signature->results[0].type == NPU_F32 && signature->results[0].rank == 2,
          "the model must take one image, and give its scores in f32\n");
  NpuTensor scores, image = {.type = NPU_F32, .rank = signature->arguments[0].rank};
  int64_t count = 1;
  for (int dim = image.rank; dim-- > 0; count *= image.sizes[dim]) {
    int64_t size = signature->arguments[0].sizes[dim];
    image.sizes[dim] = size == INT64_MIN ? 1 : size;
    image.strides[dim] = count;
  }
  image.data = read_file(argv[2], &length);
  require(length == (size_t)count * sizeof(float), "the image is not of the model's size\n");

  NpuStatus status = npuRun(program, &image, &scores, NULL, &messages);
  require(status == NPU_OK, messages);
  for (int64_t i = 0; i < scores.sizes[1]; i++)
    printf("%.9g\n", ((float *)scores.data)[i * scores.strides[1]]);
  npuRelease(scores.owner);
  npuProgramDestroy(program);
  free(image.data);
  return 0;
}
