# Configure with -DCMAKE_PREFIX_PATH=<the prefix that `cmake --install` was given>.
cmake_minimum_required(VERSION 3.25)
project(dense_layer LANGUAGES CXX)

find_package(wootz REQUIRED)

add_executable(dense_layer dense_layer.cpp)
target_link_libraries(dense_layer PRIVATE wootz::wootz)
