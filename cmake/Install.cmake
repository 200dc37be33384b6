# `cmake --install` gives the tools, the plugin, the target files, the C headers, and the package
# that `find_package(NPU)` finds.
include(CMakePackageConfigHelpers)

# MLIR's libraries need not be on the loader's path.
set(installed NPU NPUPlugin npu-opt npu-run npu-translate npu-lsp-server)
set_target_properties(${installed} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
list(REMOVE_ITEM installed NPU)

install(TARGETS NPU EXPORT NPU LIBRARY DESTINATION lib)
install(TARGETS ${installed} RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
install(DIRECTORY include/npu DESTINATION include)
install(DIRECTORY targets DESTINATION share/npu-mlir)
install(EXPORT NPU FILE NPUConfig.cmake NAMESPACE NPU:: DESTINATION lib/cmake/NPU)
write_basic_package_version_file(NPUConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES "${PROJECT_BINARY_DIR}/NPUConfigVersion.cmake" DESTINATION lib/cmake/NPU)
