find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE python_sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${python_sources})
target_include_directories(_core PRIVATE src ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(_core PRIVATE WOOTZ_VERSION="${PROJECT_VERSION}")
target_link_libraries(_core PRIVATE wootz OpenMP::OpenMP_CXX)
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)  # So its calls of Wootz are direct.
install(TARGETS _core DESTINATION wootz COMPONENT python EXCLUDE_FROM_ALL)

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
