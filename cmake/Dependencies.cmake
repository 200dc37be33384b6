# Finds MLIR 22, OpenMP and the small libraries, and defines the npu-mlir-libraries target.
string(CONCAT NPU_INSTALL_HINT "On Debian or Ubuntu:\n"
  "  apt-get install libmlir-22-dev mlir-22-tools llvm-22-dev libyaml-dev zlib1g-dev libzstd-dev libjansson-dev\n"
  "Elsewhere, follow docs/wheel.md, or set MLIR_DIR to the folder that holds MLIRConfig.cmake.")
find_package(MLIR 22.1 CONFIG QUIET HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT MLIR_FOUND)
  message(FATAL_ERROR "npu-mlir needs MLIR 22. ${NPU_INSTALL_HINT}")
endif()

# require_library(VARIABLE NAME [SHARED]). Unless SHARED, a wheel takes the archive if there is one.
function(require_library variable name)
  if(NPU_STATIC_MLIR AND NOT ARGN)
    set(archive lib${name}.a)
  endif()
  find_library(${variable} NAMES ${archive} ${name})
  if(NOT ${variable})
    message(FATAL_ERROR "npu-mlir needs lib${name}. ${NPU_INSTALL_HINT}")
  endif()
endfunction()

require_library(YAML_LIBRARY yaml)
# npu-run reads .npz files with zlib, and safetensors with Jansson.
require_library(Z_LIBRARY z)
require_library(JANSSON_LIBRARY jansson SHARED) # Debian's archive cannot go into a shared library.
set(ARRAY_LIBRARIES "${Z_LIBRARY}" "${JANSSON_LIBRARY}")
find_package(OpenMP REQUIRED COMPONENTS C)

if(NPU_TABLEGEN)
  set(MLIR_TABLEGEN_EXE "${NPU_TABLEGEN}")
endif()
list(APPEND CMAKE_MODULE_PATH "${MLIR_CMAKE_DIR}" "${LLVM_CMAKE_DIR}")
include(TableGen)
include(AddLLVM)
include(AddMLIR)

add_library(npu-mlir-libraries INTERFACE)
if(NPU_STATIC_MLIR)
  include(cmake/StaticMlir.cmake)
  return()
endif()
# The C API comes only as archives. Naming their targets would bring in a second copy of MLIR.
foreach(part ExecutionEngine Linalg IR)
  target_link_libraries(npu-mlir-libraries INTERFACE "${LLVM_LIBRARY_DIR}/libMLIRCAPI${part}.a")
endforeach()
target_link_libraries(npu-mlir-libraries INTERFACE
  "${LLVM_LIBRARY_DIR}/libMLIRExecutionEngine.a" "${LLVM_LIBRARY_DIR}/libMLIRExecutionEngineUtils.a" MLIR LLVM "${YAML_LIBRARY}" m)
