cmake_minimum_required(VERSION 3.18)
project(cotan VERSION 0.1.0 LANGUAGES C DESCRIPTION "A deep-learning training framework in C")

option(COTAN_WERROR "Treat compiler warnings as errors" OFF)
option(COTAN_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(COTAN_COVERAGE "Count the lines of the library that run, for gcovr" OFF)
option(COTAN_BUILD_EXAMPLES "Build the C examples, which need zlib" OFF)
option(COTAN_BUILD_PYTHON "Build the Python module, into python/cotan" OFF)
option(COTAN_PYTHON_ONLY "Build the Python module and no C library, which needs no Jansson" OFF)
option(COTAN_BUILD_TESTS "Build the C tests, which need cmocka" OFF)
option(COTAN_PORTABLE_ONLY "For tests: build the portable kernels alone, which is quicker" OFF)
option(COTAN_FUZZ "Build the fuzzers, which need Clang and COTAN_SANITIZE" OFF)
option(COTAN_EMULATE_AVX512 "For tests: run the avx512 kernels on AVX2, which needs SIMDe" OFF)

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" cotan_is_top_level)
option(COTAN_INSTALL "Add the C library's install rules" ${cotan_is_top_level})

if(NOT CMAKE_BUILD_TYPE AND cotan_is_top_level)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
elseif(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  # The build type is the parent project's to choose, but nobody wants unoptimized kernels.
  string(STRIP "${CMAKE_C_FLAGS} ${CMAKE_C_FLAGS_RELEASE}" CMAKE_C_FLAGS)
endif()

include(cmake/library.cmake)

if(COTAN_INSTALL AND NOT SKBUILD AND NOT COTAN_PYTHON_ONLY)
  include(cmake/install.cmake)
endif()

if(COTAN_BUILD_PYTHON OR COTAN_PYTHON_ONLY OR SKBUILD)
  add_subdirectory(python)
endif()

if(COTAN_BUILD_TESTS OR COTAN_BUILD_EXAMPLES)
  set(COTAN_INCLUDE_DIR ${PROJECT_SOURCE_DIR}/include)
  add_subdirectory(examples/plugin)
endif()

if(COTAN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
endif()

if(COTAN_FUZZ)
  add_subdirectory(tests/fuzz)
endif()

if(COTAN_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
