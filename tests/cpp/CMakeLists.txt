# The test programs take longer to optimise than to run.
set(is_program $<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>)
add_compile_options($<$<AND:$<CONFIG:Release>,${is_program}>:-Og>)

# Making operands and expected results takes most of a test's time, so the libraries that do it are
# fast in every build. They hold none of the code under test.
set(reference_flags -O3 -fno-sanitize=all)

add_library(test_main STATIC check.cpp ops/indexing.cpp)
target_compile_options(test_main PRIVATE ${reference_flags})
target_include_directories(test_main PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_main PUBLIC wootz)

# wootz_test(<name> <program> [VARIABLE=value...]) runs a test program in that environment.
function(wootz_test name program)
  add_test(NAME ${name} COMMAND ${program})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT "${ARGN}")
endfunction()

# Each folder tests one layer.
file(GLOB layers CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(layer IN LISTS layers)
  cmake_path(GET layer PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

# scripts/test builds this against an installed copy. Here it only gives clang-tidy its flags.
add_executable(dense_layer EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/cpp/dense_layer.cpp)
target_link_libraries(dense_layer PRIVATE wootz)
