# A plug-in needs Cotan's headers, and links none of it.
#   cmake -S examples/plugin -B toy -DCMAKE_PREFIX_PATH=/where/cotan/is && cmake --build toy
cmake_minimum_required(VERSION 3.18)
project(cotan_toy LANGUAGES C)

find_path(COTAN_INCLUDE_DIR cotan/plugin.h PATHS ${PROJECT_SOURCE_DIR}/../../include REQUIRED)

add_library(cotan_toy MODULE toy.c memory.c primitives.c)
target_include_directories(cotan_toy PRIVATE ${COTAN_INCLUDE_DIR})
target_link_libraries(cotan_toy PRIVATE m)
set_target_properties(cotan_toy PROPERTIES C_VISIBILITY_PRESET hidden)
