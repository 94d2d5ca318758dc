find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE python_sources CONFIGURE_DEPENDS src/*.cpp)
# The stable ABI applies only where pip asks for it. The domain shares no state with other modules.
nanobind_add_module(_core STABLE_ABI NB_DOMAIN wootz NOMINSIZE NB_SUPPRESS_WARNINGS ${python_sources})
target_include_directories(_core PRIVATE src ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(_core PRIVATE WOOTZ_VERSION="${PROJECT_VERSION}")
target_compile_options(_core PRIVATE ${quick_call_flags})
target_link_libraries(_core PRIVATE wootz OpenMP::OpenMP_CXX)
target_link_options(_core PRIVATE LINKER:--version-script,${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
install(TARGETS _core DESTINATION wootz COMPONENT python EXCLUDE_FROM_ALL)

# The copy keeps its name, as PyTorch's does, so the loader gives both whichever it met first.
# auditwheel would rename it, and the process would have two pools of threads.
if(WOOTZ_BUNDLE_OPENMP AND OpenMP_gomp_LIBRARY)
  file(REAL_PATH ${OpenMP_gomp_LIBRARY} libgomp)
  set(in_the_wheel DESTINATION wootz/lib COMPONENT python EXCLUDE_FROM_ALL)
  install(FILES ${libgomp} RENAME libgomp.so.1 ${in_the_wheel})
  install(FILES libgomp.txt ${in_the_wheel})
  set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
endif()

# Links to the package's sources beside the extension let PYTHONPATH=<build>/python import it.
set(package_dir ${CMAKE_CURRENT_BINARY_DIR}/wootz)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package_dir})
file(MAKE_DIRECTORY ${package_dir})
file(GLOB package_entries CONFIGURE_DEPENDS wootz/*)
list(FILTER package_entries EXCLUDE REGEX "__pycache__$")
foreach(entry ${package_entries})
  cmake_path(GET entry FILENAME name)
  file(CREATE_LINK ${entry} ${package_dir}/${name} SYMBOLIC)
endforeach()
