# What the wheel holds beside the Python sources.
set_target_properties(npu-python PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
install(TARGETS npu-python LIBRARY DESTINATION npu_mlir)
install(TARGETS NPU npu-opt npu-run npu-translate npu-lsp-server
  LIBRARY DESTINATION npu_mlir/lib RUNTIME DESTINATION npu_mlir/bin)
install(DIRECTORY include/ DESTINATION npu_mlir/include)
