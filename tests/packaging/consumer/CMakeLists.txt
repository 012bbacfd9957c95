cmake_minimum_required(VERSION 3.18)
project(consumer LANGUAGES C)

if(COTAN_CHECKOUT)
  include(FetchContent)
  FetchContent_Declare(cotan SOURCE_DIR ${COTAN_CHECKOUT})
  FetchContent_MakeAvailable(cotan)
else()
  find_package(cotan ${WANTED_VERSION} REQUIRED)
endif()

add_executable(train_shared train.c)
target_link_libraries(train_shared PRIVATE cotan::cotan)

add_executable(train_static train.c)
target_link_libraries(train_static PRIVATE cotan::cotan_static)
