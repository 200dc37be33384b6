#include "npu/Tools.h"

int main(int argc, char **argv) { return npuRunMain(argc, argv); }
