# Finds dlpack.h, 1.2 or later: DLPack's own package, or the copy in PyTorch or apache-tvm-ffi.
find_path(DLPACK_INCLUDE_DIR dlpack.h NO_CACHE NO_CMAKE_FIND_ROOT_PATH
  HINTS "${Python_SITEARCH}/torch/include/ATen" PATH_SUFFIXES dlpack tvm_ffi/include/dlpack)
if(NOT DLPACK_INCLUDE_DIR)
  message(FATAL_ERROR "The Python extension needs dlpack.h. Install PyTorch for "
    "${Python_EXECUTABLE}, or set DLPACK_INCLUDE_DIR to the folder that holds it.")
endif()
