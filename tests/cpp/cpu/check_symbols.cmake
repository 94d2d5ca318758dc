# Fails if OBJECT exports a function outside the namespace of ISA. The linker could pick that copy
# for callers on a processor that cannot run it.
execute_process(COMMAND ${NM} --defined-only --extern-only ${OBJECT}
                OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(LENGTH ${ISA} length)
set(namespace 5wootz6detail3cpu${length}${ISA})
if(NOT symbols MATCHES "${namespace}7kernels")
  message(FATAL_ERROR "${OBJECT} does not define ${ISA}::kernels")
endif()
string(REGEX MATCHALL " [TW] [^\n]+" functions "${symbols}")
list(FILTER functions EXCLUDE REGEX "${namespace}|__clang_call_terminate")
if(functions)
  message(FATAL_ERROR "${OBJECT} exports shared functions: ${functions}")
endif()
