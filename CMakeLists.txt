cmake_minimum_required(VERSION 3.24)
project(npu-mlir VERSION 0.2.0 LANGUAGES C CXX)

option(NPU_STATIC_MLIR "Link MLIR and LLVM into libNPU and hide their symbols, as the wheel does" OFF)
option(NPU_PYTHON "Build the Python extension" OFF)
option(NPU_SANITIZE "Build the C code with ASan and UBSan" OFF)
option(NPU_ASSERTIONS "Check the invariants of the C code" OFF)
option(NPU_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib")

include(cmake/Dependencies.cmake)

include_directories(include lib)
include_directories(SYSTEM ${MLIR_INCLUDE_DIRS} "${PROJECT_BINARY_DIR}")
add_compile_definitions(_GNU_SOURCE NPU_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall "$<$<COMPILE_LANGUAGE:C>:-Wextra;-Wshadow;-Wno-missing-field-initializers;-ffp-contract=off>")
if(NPU_WERROR)
  add_compile_options(-Werror)
endif()
if(NPU_ASSERTIONS OR NPU_SANITIZE) # Not in C++, where it must match how MLIR was built.
  add_compile_options("$<$<COMPILE_LANGUAGE:C>:-UNDEBUG>")
endif()
if(NPU_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:C>:-fsanitize=address,undefined;-fno-sanitize-recover=all;-g>")
  add_link_options(-fsanitize=address,undefined)
endif()

set(LLVM_TARGET_DEFINITIONS dialect/NPUOps.td)
mlir_tablegen(NPUOps.h.inc -gen-op-decls)
mlir_tablegen(NPUOps.cpp.inc -gen-op-defs)
mlir_tablegen(NPUTypes.h.inc -gen-typedef-decls)
mlir_tablegen(NPUTypes.cpp.inc -gen-typedef-defs)
mlir_tablegen(NPUOpsDialect.h.inc -gen-dialect-decls)
mlir_tablegen(NPUOpsDialect.cpp.inc -gen-dialect-defs)
set(LLVM_TARGET_DEFINITIONS dialect/Passes.td)
mlir_tablegen(Passes.h.inc -gen-pass-decls -name NPU)
add_custom_target(npu-tablegen DEPENDS ${TABLEGEN_OUTPUT})

file(GLOB profiles CONFIGURE_DEPENDS targets/*.yaml)
add_custom_command(OUTPUT builtin_targets.c triton_prelude.c
  DEPENDS ${profiles} lib/backend/triton/prelude.py cmake/Embed.cmake
  COMMAND "${CMAKE_COMMAND}" "-DSOURCE=${PROJECT_SOURCE_DIR}" -P "${PROJECT_SOURCE_DIR}/cmake/Embed.cmake")

# The dialect and its passes: all that the plugin needs.
file(GLOB_RECURSE compiler CONFIGURE_DEPENDS
  lib/support/*.c lib/target/*.c lib/ops/*.c lib/analysis/*.c lib/kernel/*.c lib/passes/*.c)
add_library(npu-compiler OBJECT ${compiler} builtin_targets.c
  dialect/Bufferization.cpp dialect/Dialect.cpp dialect/Glue.cpp dialect/GraphOps.cpp dialect/Passes.cpp)
add_dependencies(npu-compiler npu-tablegen)

file(GLOB_RECURSE back_ends CONFIGURE_DEPENDS
  lib/schedule/*.c lib/backend/*.c lib/runtime/*.c lib/reference/*.c lib/api/*.c lib/driver/*.c)
add_library(NPU SHARED ${back_ends} triton_prelude.c dialect/Tools.cpp)
target_link_libraries(NPU PRIVATE npu-compiler npu-mlir-libraries ${ARRAY_LIBRARIES} OpenMP::OpenMP_C)
target_link_options(NPU PRIVATE LINKER:--build-id LINKER:--no-undefined)
target_include_directories(NPU INTERFACE $<INSTALL_INTERFACE:include>)

if(NPU_SANITIZE) # The sanitizers' runtime must be that of the C compiler.
  set_target_properties(NPU PROPERTIES LINKER_LANGUAGE C)
elseif(NOT NPU_STATIC_MLIR)
  add_library(NPUPlugin MODULE dialect/Plugin.cpp)
  target_link_libraries(NPUPlugin PRIVATE npu-compiler npu-mlir-libraries)
endif()

foreach(tool npu-opt npu-run npu-translate npu-lsp-server)
  add_executable(${tool} tools/${tool}.c)
  target_link_libraries(${tool} PRIVATE NPU)
endforeach()

if(NPU_PYTHON)
  add_subdirectory(python)
endif()

if(SKBUILD)
  include(cmake/Wheel.cmake)
endif()

if(TARGET NPUPlugin)
  include(cmake/Install.cmake)
endif()
