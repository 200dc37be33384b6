#include "npu/Tools.h"

int main(int argc, char **argv) { return npuOptMain(argc, argv); }
