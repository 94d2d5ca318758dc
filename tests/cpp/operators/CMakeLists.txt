add_library(test_arrays STATIC array.cpp attention_case.cpp coded_arrays.cpp conv_backward_case.cpp
            conv_case.cpp device_memory.cpp expected.cpp expert_case.cpp float32_contract.cpp
            gather_case.cpp gemm_case.cpp masked_case.cpp quantized_case.cpp scaled_case.cpp
            segmented_case.cpp training_case.cpp training_reference.cpp)
target_compile_options(test_arrays PRIVATE ${reference_flags})
target_link_libraries(test_arrays PUBLIC test_main ${CMAKE_DL_LIBS})

# One program tests the public operators on every back end.
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(operator_tests ${sources})
target_link_libraries(operator_tests PRIVATE test_arrays)

# Three threads cut most problems unevenly. Passive ones do not spin on a machine with fewer cores.
get_target_property(isas wootz WOOTZ_ISAS)
foreach(isa IN LISTS isas)
  wootz_test(operators_${isa} operator_tests
             WOOTZ_CPU_ISA=${isa} OMP_NUM_THREADS=3 OMP_WAIT_POLICY=passive)
endforeach()
wootz_test(operators_cuda operator_tests WOOTZ_TEST_DEVICE=cuda)
wootz_test(operators_cuda_sm80 operator_tests WOOTZ_TEST_DEVICE=cuda WOOTZ_GPU_ARCH=sm80)
