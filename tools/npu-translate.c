#include "npu/Tools.h"

int main(int argc, char **argv) { return npuTranslateMain(argc, argv); }
