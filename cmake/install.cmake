# What find_package(wootz) needs: the library, the headers and the package files.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/wootz)
write_basic_package_version_file(wootzConfigVersion.cmake COMPATIBILITY AnyNewerVersion)

install(TARGETS wootz EXPORT wootzTargets)
install(DIRECTORY include/wootz TYPE INCLUDE)
install(EXPORT wootzTargets NAMESPACE wootz:: DESTINATION ${package_dir})
install(FILES cmake/wootzConfig.cmake ${PROJECT_BINARY_DIR}/wootzConfigVersion.cmake
        DESTINATION ${package_dir})
