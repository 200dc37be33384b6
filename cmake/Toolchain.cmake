# Builds for NPU_PROCESSOR with Debian's compilers, from Debian packages unpacked in NPU_ROOT.
# tools/build_wheels.sh sets both.
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES NPU_PROCESSOR NPU_ROOT)
set(triple "${NPU_PROCESSOR}-linux-gnu")

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR "${NPU_PROCESSOR}")
set(CMAKE_C_COMPILER "${triple}-gcc")
set(CMAKE_CXX_COMPILER clang++-22)
set(CMAKE_CXX_COMPILER_TARGET "${triple}")
set(CMAKE_STRIP "${triple}-strip" CACHE FILEPATH "")

set(CMAKE_FIND_ROOT_PATH "${NPU_ROOT}")
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
set(CMAKE_C_STANDARD_INCLUDE_DIRECTORIES "${NPU_ROOT}/usr/include")
set(Python_INCLUDE_DIR "${NPU_ROOT}/usr/include/python3.11" CACHE PATH "")

# The one program of MLIR's that the build runs must be this machine's.
set(NPU_TABLEGEN /usr/lib/llvm-22/bin/mlir-tblgen)
