file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(ops_tests ${sources})
target_link_libraries(ops_tests PRIVATE test_main)
wootz_test(ops ops_tests)
