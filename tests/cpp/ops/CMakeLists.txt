file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(ops_tests ${sources})
target_link_libraries(ops_tests PRIVATE test_main)
set_target_properties(ops_tests PROPERTIES UNITY_BUILD OFF)  # Each file has its own `Call`.
wootz_test(ops ops_tests)
