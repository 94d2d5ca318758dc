file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(cpu_tests ${sources})
find_package(Threads REQUIRED)
target_link_libraries(cpu_tests PRIVATE test_arrays Threads::Threads)
wootz_test(cpu cpu_tests OMP_NUM_THREADS=4 OMP_WAIT_POLICY=passive)

get_target_property(isas wootz WOOTZ_ISAS)
foreach(isa IN LISTS isas)
  add_test(NAME cpu_symbols_${isa}
           COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DISA=${isa}
                   -DOBJECT=$<TARGET_OBJECTS:wootz_${isa}>
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/check_symbols.cmake)
endforeach()
