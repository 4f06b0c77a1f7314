#include "tools/mains/Tools.h"

int main(int argc, char **argv) { return mlir::strew::runTool(mlir::strew::optMain, argc, argv); }
