# Configure with -DCMAKE_PREFIX_PATH=<the prefix that `cmake --install` was given>.
cmake_minimum_required(VERSION 3.25)
project(dense_layer LANGUAGES CXX)

find_package(wootz REQUIRED)

add_executable(dense_layer dense_layer.cpp)
target_link_libraries(dense_layer PRIVATE wootz::wootz)

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
  add_executable(tiled_gemm tiled_gemm.cu)
  # CMake 3.25 does not know the name 90a.
  set_target_properties(tiled_gemm PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(tiled_gemm PRIVATE -gencode=arch=compute_90a,code=sm_90a)
  target_link_libraries(tiled_gemm PRIVATE wootz::wootz)
endif()
