# What the wheel holds beside the Python sources.
set_target_properties(npu-python PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
install(TARGETS npu-python LIBRARY DESTINATION npu_mlir)
install(TARGETS NPU npu-opt npu-run npu-translate npu-lsp-server
  LIBRARY DESTINATION npu_mlir/lib RUNTIME DESTINATION npu_mlir/bin)
install(DIRECTORY include/ DESTINATION npu_mlir/include)

# bundle(NAME FILE) ships a library under its own soname, so that a process never has two of it.
function(bundle name file)
  file(REAL_PATH "${file}" file)
  install(PROGRAMS "${file}" DESTINATION npu_mlir/lib RENAME "${name}")
endfunction()

# PyTorch's OpenMP has the same soname, and comes first here. Ours serves where there is no PyTorch.
set_target_properties(NPU PROPERTIES INSTALL_RPATH "$ORIGIN/../../torch/lib;$ORIGIN")
bundle(libgomp.so.1 "${OpenMP_gomp_LIBRARY}")
bundle(libjansson.so.4 "${JANSSON_LIBRARY}")

if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  find_library(SLEEF_LIBRARY NAMES libsleefgnuabi.so.3)
  if(SLEEF_LIBRARY)
    bundle(libsleefgnuabi.so.3 "${SLEEF_LIBRARY}")
  else()
    message(WARNING "Without SLEEF's libsleefgnuabi.so.3, some math functions run as scalar code.")
  endif()
endif()

# The licences of what is linked in or bundled. GCC's covers its OpenMP and its C++ library.
if(NPU_ROOT)
  set(notices "${SKBUILD_METADATA_DIR}/licenses")
  install(FILES /usr/share/doc/gcc-12-base/copyright DESTINATION "${notices}" RENAME gcc)
  foreach(package llvm-22-dev libyaml-dev libjansson4 zlib1g-dev libzstd-dev libsleef3)
    install(FILES "${NPU_ROOT}/usr/share/doc/${package}/copyright" DESTINATION "${notices}" RENAME ${package})
  endforeach()
endif()
