# The library's objects, and the shared and static libraries made of them.
find_package(Threads REQUIRED)

set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    $<$<BOOL:${COTAN_WERROR}>:-Werror>)
if(COTAN_SANITIZE)
  add_compile_options(-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()

# What code needs in order to include the private headers.
add_library(cotan_private INTERFACE)
target_include_directories(cotan_private INTERFACE ${PROJECT_SOURCE_DIR}/include
                                                   ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(cotan_private INTERFACE _GNU_SOURCE COTAN_VERSION="${PROJECT_VERSION}"
                           $<$<BOOL:${COTAN_SANITIZE}>:COTAN_SANITIZE>)
if(APPLE)
  target_compile_definitions(cotan_private INTERFACE _DARWIN_C_SOURCE _REENTRANT) # for lgamma_r
endif()
# Fused multiply-adds are written out, so that results do not depend on the compiler.
target_compile_options(cotan_private INTERFACE -ffp-contract=off -fno-math-errno
                       -fno-semantic-interposition -ffunction-sections -fdata-sections)
# Not by CMAKE_C_STANDARD: where its flag goes depends on CMake's version, which defeats ccache.
unset(CMAKE_C_STANDARD)
target_compile_options(cotan_private INTERFACE -std=gnu11)

file(GLOB_RECURSE cotan_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/*.c)
file(GLOB cotan_simd_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backend/cpu/simd/*.c)
list(FILTER cotan_sources EXCLUDE REGEX "/backend/cpu/simd/[^/]*$")
# Python has JSON and layers of its own, so its module leaves these out, and Jansson with them.
file(GLOB cotan_json_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/io/*_json.c
     ${PROJECT_SOURCE_DIR}/src/nn/*.c)
list(REMOVE_ITEM cotan_sources ${cotan_json_sources})
set(cotan_real_sources ${cotan_simd_sources})
list(FILTER cotan_real_sources INCLUDE REGEX "_real\\.c$")

set(cotan_objects "")
function(cotan_add_objects name sources)
  add_library(${name} OBJECT ${sources})
  target_link_libraries(${name} PRIVATE cotan_private)
  target_compile_options(${name} PRIVATE ${ARGN})
  set(cotan_objects ${cotan_objects} $<TARGET_OBJECTS:${name}> PARENT_SCOPE)
endfunction()

set(cotan_isas portable)
set(cotan_portable_flags "")
if(COTAN_PORTABLE_ONLY)
  target_compile_definitions(cotan_private INTERFACE COTAN_PORTABLE_ONLY)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND cotan_isas avx2 avx512)
  if(NOT COTAN_SANITIZE)
    set(cotan_portable_flags -Os) # here only CPUs without AVX2 run it
  endif()
  set(cotan_avx2_flags -DCTI_BUILD_AVX2 -mavx2 -mfma -mf16c)
  set(cotan_avx512_flags -DCTI_BUILD_AVX512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
  if(COTAN_EMULATE_AVX512)
    # Compilers split wide vectors slowly, and nothing here is timed, so it optimizes little.
    set(cotan_avx512_flags -DCTI_BUILD_AVX512 -mavx2 -mfma -mf16c -O1 -Wno-psabi
                           -include ${PROJECT_SOURCE_DIR}/tests/c/avx512_emulation.h)
    set_source_files_properties(${PROJECT_SOURCE_DIR}/src/base/isa.c
                                PROPERTIES COMPILE_DEFINITIONS COTAN_EMULATE_AVX512)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64|ARM64")
  list(APPEND cotan_isas neon)
  set(cotan_portable_flags -Os) # here only tests run it
  set(cotan_neon_flags -DCTI_BUILD_NEON)
endif()

if(COTAN_SANITIZE)
  # These checks keep every vector in memory, and make a kernel four times as slow to compile.
  # AddressSanitizer still sees each access that a bad pointer leads to.
  foreach(isa ${cotan_isas})
    list(APPEND cotan_${isa}_flags -fno-sanitize=null,alignment,object-size,pointer-overflow
         -fno-sanitize-address-use-after-scope)
  endforeach()
endif()

if(COTAN_COVERAGE)
  # gcov works some counts out from others, so a race could make a line seem to have run. Atomic
  # counters are too slow for the vector loops.
  set(cotan_counting --coverage -O1 -fprofile-update=atomic)
  foreach(isa ${cotan_isas})
    list(APPEND cotan_${isa}_flags --coverage -O1)
  endforeach()
  add_link_options(--coverage)
endif()

include(${CMAKE_CURRENT_LIST_DIR}/tables.cmake)
cotan_add_objects(cotan_core "${cotan_sources}" ${cotan_counting})
set_source_files_properties(src/ops/registry.c src/backend/cpu/cpu.c src/backend/gpu/runtime.c
                            src/backend/gpu/sources.c
                            PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/generated)
if(NOT COTAN_SANITIZE)
  # These loop over axes and not over elements, so -O3 only makes them half as large again.
  file(GLOB cotan_op_sources ${PROJECT_SOURCE_DIR}/src/ops/*.c)
  set_source_files_properties(${cotan_op_sources}
                              PROPERTIES COMPILE_OPTIONS $<$<OR:$<CONFIG:Release>,$<CONFIG:>>:-O2>)
  # These only string calls together.
  file(GLOB cotan_calling_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/ops/lowered/*.c
       ${PROJECT_SOURCE_DIR}/src/backend/plugin/*.c ${PROJECT_SOURCE_DIR}/src/io/saved/*.c)
  set_source_files_properties(${cotan_calling_sources}
                              PROPERTIES COMPILE_OPTIONS $<$<OR:$<CONFIG:Release>,$<CONFIG:>>:-Os>)
endif()
foreach(isa ${cotan_isas})
  cotan_add_objects(cotan_${isa} "${cotan_simd_sources}" ${cotan_${isa}_flags})
  cotan_add_objects(cotan_${isa}_f64 "${cotan_real_sources}" ${cotan_${isa}_flags}
                    -DCTI_BUILD_FLOAT64)
endforeach()

if(SKBUILD OR COTAN_PYTHON_ONLY)
  return() # a wheel holds the extension module alone
endif()

find_path(COTAN_JANSSON_INCLUDE jansson.h REQUIRED)
find_library(COTAN_JANSSON_LIBRARY jansson REQUIRED)
add_library(cotan_json OBJECT ${cotan_json_sources})
target_link_libraries(cotan_json PRIVATE cotan_private)
target_compile_options(cotan_json PRIVATE ${cotan_counting})
target_include_directories(cotan_json SYSTEM PRIVATE ${COTAN_JANSSON_INCLUDE})

add_library(cotan SHARED ${cotan_objects} $<TARGET_OBJECTS:cotan_json>)
add_library(cotan_static STATIC ${cotan_objects} $<TARGET_OBJECTS:cotan_json>)
# Every release runs the programs of the earlier ones, so the soname does not follow the version.
set_target_properties(cotan PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
set_target_properties(cotan_static PROPERTIES OUTPUT_NAME cotan)
target_link_libraries(cotan PRIVATE ${COTAN_JANSSON_LIBRARY} Threads::Threads m ${CMAKE_DL_LIBS})
target_link_libraries(cotan_static PUBLIC ${COTAN_JANSSON_LIBRARY} Threads::Threads m ${CMAKE_DL_LIBS})
foreach(library cotan cotan_static)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  add_library(cotan::${library} ALIAS ${library})
endforeach()
