cmake_minimum_required(VERSION 3.24)
project(scale LANGUAGES C)

find_package(NPU 0.1 REQUIRED)
add_executable(scale scale.c)
target_link_libraries(scale PRIVATE NPU::NPU)
