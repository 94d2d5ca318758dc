file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(tile_tests variant.cpp reference.cpp ${sources})
target_link_libraries(tile_tests PRIVATE test_arrays)
wootz_test(tile_cuda tile_tests WOOTZ_TEST_DEVICE=cuda)
wootz_test(tile_cuda_sm80 tile_tests WOOTZ_TEST_DEVICE=cuda WOOTZ_GPU_ARCH=sm80)
# The program finds its kernels from the root. A mistake with a barrier hangs instead of failing.
set_tests_properties(tile_cuda tile_cuda_sm80
                     PROPERTIES WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} TIMEOUT 300)

# Users may build the primitives with nvcc, which unlike NVRTC also makes a pass for the host.
find_program(WOOTZ_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
if(WOOTZ_NVCC)
  file(GLOB kernels CONFIGURE_DEPENDS *.cu)
  add_test(NAME tile_nvcc
           COMMAND ${WOOTZ_NVCC} -std=c++20 --threads=2 --Werror=all-warnings --compile ${kernels}
                   -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/tests/cpp
                   -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90a,code=sm_90a)
  set_tests_properties(tile_nvcc PROPERTIES LABELS nvrtc)
endif()
