file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
target_sources(wootz PRIVATE ${cuda_sources})

# NVRTC compiles kernels from copies of the device headers inside the library.
set(include_dir ${PROJECT_SOURCE_DIR}/include)
set(patterns activation.h formats.h)
foreach(folder ptx tile kernels)
  list(APPEND patterns ${folder}/*.h ${folder}/*.cuh)
endforeach()
list(TRANSFORM patterns PREPEND ${include_dir}/wootz/)
file(GLOB_RECURSE device_headers CONFIGURE_DEPENDS ${patterns})

set(embed_script ${PROJECT_SOURCE_DIR}/cmake/embed_headers.cmake)
set(embedded_source ${PROJECT_BINARY_DIR}/embedded_headers.cpp)
add_custom_command(
  OUTPUT ${embedded_source}
  COMMAND ${CMAKE_COMMAND} "-DROOT=${include_dir}" "-DHEADERS=${device_headers}"
          "-DOUTPUT=${embedded_source}" -P ${embed_script}
  DEPENDS ${device_headers} ${embed_script}
  COMMENT "Embedding the device headers"
  VERBATIM)
target_sources(wootz PRIVATE ${embedded_source})
