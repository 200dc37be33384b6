cmake_minimum_required(VERSION 3.24)
project(examples LANGUAGES C)

find_package(NPU 0.1 REQUIRED)
foreach(example scale classify)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE NPU::NPU)
endforeach()
