# Links MLIR, LLVM, libyaml and the C++ library into libNPU, which then exports only its own C API.
# Another copy of LLVM in the process, such as Triton's, never meets ours.

# By path: the CMake targets of a distribution's archives depend on its shared libraries.
file(GLOB archives "${LLVM_LIBRARY_DIR}/libMLIR*.a" "${LLVM_LIBRARY_DIR}/libLLVM*.a")
if(NOT archives MATCHES "libMLIRIR.a" OR NOT archives MATCHES "libLLVMCore.a")
  message(FATAL_ERROR "NPU_STATIC_MLIR needs the archives of MLIR and LLVM in ${LLVM_LIBRARY_DIR}.\n"
    "${NPU_INSTALL_HINT}")
endif()

# What LLVM was built to compress with.
set(compression "${Z_LIBRARY}")
if(LLVM_ENABLE_ZSTD)
  require_library(ZSTD_LIBRARY zstd)
  list(APPEND compression "${ZSTD_LIBRARY}")
endif()

# Some of MLIR's passes start every code generator that LLVM has. Empty initializers leave out all
# but the host's.
set(initializers "")
foreach(chip IN LISTS LLVM_TARGETS_TO_BUILD)
  if(NOT chip STREQUAL LLVM_NATIVE_ARCH)
    foreach(part Target TargetInfo TargetMC AsmParser AsmPrinter Disassembler)
      string(APPEND initializers "void LLVMInitialize${chip}${part}(void) {}\n")
    endforeach()
  endif()
endforeach()
file(CONFIGURE OUTPUT other_chips.c CONTENT "${initializers}")
target_sources(npu-mlir-libraries INTERFACE
  "${PROJECT_BINARY_DIR}/other_chips.c" "${CMAKE_CURRENT_LIST_DIR}/old_glibc.c")

file(WRITE "${PROJECT_BINARY_DIR}/exports.map" "{ global: npu[A-Z]*; local: *; };\n")
target_link_libraries(npu-mlir-libraries INTERFACE
  -Wl,--start-group ${archives} -Wl,--end-group "${YAML_LIBRARY}" ${compression} m
  gcc) # Before libgcc_s, which has the conversions of f16 only from GCC 12 on.
target_link_options(npu-mlir-libraries INTERFACE -static-libstdc++
  "LINKER:--version-script=${PROJECT_BINARY_DIR}/exports.map" LINKER:--gc-sections LINKER:--as-needed)

# lld is several times faster here.
include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=lld NPU_HAS_LLD)
if(NPU_HAS_LLD)
  target_link_options(npu-mlir-libraries INTERFACE -fuse-ld=lld)
endif()
