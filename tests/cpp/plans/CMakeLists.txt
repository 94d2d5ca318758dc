add_executable(plan_tests every_plan.cpp products_test.cpp float32_test.cpp routed_test.cpp
                          masked_test.cpp attention_test.cpp conv_test.cpp device_code_test.cpp
                          training_test.cpp quantized_test.cpp scaled_test.cpp experts_test.cpp)
target_link_libraries(plan_tests PRIVATE test_arrays OpenMP::OpenMP_CXX)
wootz_test(plans_cuda plan_tests WOOTZ_TEST_DEVICE=cuda)
wootz_test(plans_cuda_sm80 plan_tests WOOTZ_TEST_DEVICE=cuda WOOTZ_GPU_ARCH=sm80)
