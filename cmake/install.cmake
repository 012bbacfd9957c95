# Installs both libraries, the headers, and the files for pkg-config and find_package. Those find
# the rest from their own place, so the prefix can be chosen at install time, or moved afterwards.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS cotan cotan_static EXPORT cotan INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/cotan TYPE INCLUDE)

set(cotan_package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/cotan)
install(EXPORT cotan NAMESPACE cotan:: FILE cotan-targets.cmake DESTINATION ${cotan_package_dir})
write_basic_package_version_file(cotan-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/cotan-config.cmake
              ${PROJECT_BINARY_DIR}/cotan-config-version.cmake
        DESTINATION ${cotan_package_dir})

file(RELATIVE_PATH cotan_pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/cotan.pc.in cotan.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/cotan.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
