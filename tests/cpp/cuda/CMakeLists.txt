add_library(test_problems STATIC problems.cpp)
target_link_libraries(test_problems PUBLIC test_arrays)
target_include_directories(test_problems PRIVATE ${PROJECT_SOURCE_DIR})

add_executable(cuda_planning_tests attention_planner_test.cpp conv_planner_test.cpp
                                   plan_cache_test.cpp planner_test.cpp scheduler_test.cpp)
target_link_libraries(cuda_planning_tests PRIVATE test_problems)
wootz_test(cuda_planning cuda_planning_tests)

add_executable(gpu_variants_test variants_test.cpp covering.cpp ptxas_report.cpp)
find_package(Threads REQUIRED)
target_link_libraries(gpu_variants_test PRIVATE test_problems Threads::Threads)
wootz_test(gpu_variants gpu_variants_test)
set_tests_properties(gpu_variants PROPERTIES LABELS nvrtc RUN_SERIAL ON)
