# find_package(cotan) defines cotan::cotan, the shared library, and cotan::cotan_static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/cotan-targets.cmake")
