find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
include("${PROJECT_SOURCE_DIR}/cmake/DLPack.cmake")

file(GLOB sources CONFIGURE_DEPENDS extension/*.c)
add_library(npu-python MODULE ${sources})
target_include_directories(npu-python SYSTEM PRIVATE ${Python_INCLUDE_DIRS} "${DLPACK_INCLUDE_DIR}")
target_compile_definitions(npu-python PRIVATE PY_SSIZE_T_CLEAN)
# 3.10 has the buffer protocol as it is today, but its headers leave it out of the limited API.
if(Python_VERSION VERSION_GREATER_EQUAL 3.11)
  target_compile_definitions(npu-python PRIVATE Py_LIMITED_API=0x030B0000)
endif()
target_link_libraries(npu-python PRIVATE NPU ${CMAKE_DL_LIBS})
set_target_properties(npu-python PROPERTIES PREFIX "" OUTPUT_NAME _C SUFFIX .abi3.so
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/python/npu_mlir")

# With build/python on Python's path, the package runs from the checkout as if it were installed.
file(GLOB modules CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" npu_mlir/*.py)
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/python/npu_mlir")
foreach(module IN LISTS modules)
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/${module}" "${PROJECT_BINARY_DIR}/python/${module}" SYMBOLIC)
endforeach()
set(metadata "${PROJECT_BINARY_DIR}/python/npu_mlir-${PROJECT_VERSION}.dist-info")
file(WRITE "${metadata}/METADATA" "Metadata-Version: 2.1\nName: npu-mlir\nVersion: ${PROJECT_VERSION}\n")
file(WRITE "${metadata}/entry_points.txt" "[torch_dynamo_backends]\nnpu_mlir = npu_mlir._backend:backend\n")
file(GENERATE OUTPUT "${PROJECT_BINARY_DIR}/bin/npu-explain" CONTENT "#!${Python_EXECUTABLE}
import os, sys
sys.path.insert(0, os.path.join(os.path.dirname(os.path.realpath(__file__)), '..', 'python'))
from npu_mlir._command import main
sys.exit(main())
" FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
