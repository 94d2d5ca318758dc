foreach(name compiler disk_cache driver dry_run gpu memo nvrtc_search)
  add_executable(runtime_${name}_test ${name}_test.cpp)
  target_link_libraries(runtime_${name}_test PRIVATE test_main ${CMAKE_DL_LIBS})
  wootz_test(runtime_${name} runtime_${name}_test)
endforeach()
wootz_test(runtime_gpu_portable runtime_gpu_test WOOTZ_GPU_ARCH=sm80)

# The real header checks our declarations: at compile time, and through a fake driver built on it.
find_path(WOOTZ_CUDA_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda
          PATH_SUFFIXES include)
if(WOOTZ_CUDA_INCLUDE_DIR)
  add_library(fake_driver SHARED fake_driver.cpp driver_abi.cpp)
  target_include_directories(fake_driver PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(fake_driver SYSTEM PRIVATE ${WOOTZ_CUDA_INCLUDE_DIR})
  # Once a test has opened it, it answers to the driver's name. No file of that name is made.
  set_target_properties(fake_driver PROPERTIES NO_SONAME ON)
  target_link_options(fake_driver PRIVATE LINKER:-soname,libcuda.so.1)
  add_dependencies(runtime_driver_test fake_driver)
  target_compile_definitions(runtime_driver_test PRIVATE FAKE_DRIVER="$<TARGET_FILE:fake_driver>")
endif()
