cmake_minimum_required(VERSION 3.25)
project(wootz VERSION 0.2.0 LANGUAGES CXX)

option(WOOTZ_TESTS "Build the C++ tests" OFF)
option(WOOTZ_PYTHON "Build the Python extension" OFF)
option(WOOTZ_BUNDLE_OPENMP "Install the compiler's libgomp with the Python extension" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# Most of a file's time goes to the standard headers, so compiling files together saves over half.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra)

include(GNUInstallDirs)
find_package(OpenMP REQUIRED COMPONENTS CXX)

file(GLOB ops_sources CONFIGURE_DEPENDS src/ops/*.cpp)
add_library(wootz STATIC src/dispatch.cpp src/expert_layer.cpp ${ops_sources})
add_library(wootz::wootz ALIAS wootz)
target_compile_features(wootz PUBLIC cxx_std_20)
# Both shorten every call. Position-independent code may inline its own functions, and shapes are
# not copied by `rep movs`, which is slow to start.
set(quick_call_flags -fno-semantic-interposition)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  list(APPEND quick_call_flags -mstringop-strategy=libcall)
endif()
target_compile_options(wootz PRIVATE ${quick_call_flags})
# The device headers need C++20 too, which CMake 3.25 cannot ask of nvcc by itself.
target_compile_options(wootz INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
target_include_directories(wootz
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE src)
target_link_libraries(wootz PRIVATE OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

include(src/cpu/sources.cmake)
include(src/cuda/sources.cmake)
include(cmake/install.cmake)

if(WOOTZ_PYTHON)
  add_subdirectory(python)
endif()
if(WOOTZ_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(bench)
endif()
