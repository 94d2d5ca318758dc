# Tools for tuning the GPU planner. They are built only when named.
add_executable(fit_costs EXCLUDE_FROM_ALL fit_costs.cpp)
target_include_directories(fit_costs PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fit_costs PRIVATE wootz OpenMP::OpenMP_CXX)
add_custom_target(refit_costs
  COMMAND gzip -dc bench/plan_times.gz
          | $<TARGET_FILE:fit_costs> src/cuda/matmul/fitted_costs.h
          > ${PROJECT_BINARY_DIR}/choices.csv
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  DEPENDS fit_costs)

find_package(CUDAToolkit 12 QUIET)
if(CUDAToolkit_FOUND)
  add_executable(time_plans EXCLUDE_FROM_ALL time_plans.cpp plan_timer.cpp)
  target_include_directories(time_plans PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(time_plans PRIVATE wootz OpenMP::OpenMP_CXX CUDA::cudart CUDA::cublas)
endif()
