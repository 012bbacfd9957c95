# Each test_*.c is one cmocka program. It links statically, so it can reach private functions too.
find_path(COTAN_CMOCKA_INCLUDE cmocka.h REQUIRED)
find_library(COTAN_CMOCKA_LIBRARY cmocka REQUIRED)
add_library(cmocka INTERFACE)
target_include_directories(cmocka SYSTEM INTERFACE ${COTAN_CMOCKA_INCLUDE})
target_link_libraries(cmocka INTERFACE ${COTAN_CMOCKA_LIBRARY})
if(CMAKE_CROSSCOMPILING_EMULATOR)
  target_compile_definitions(cmocka INTERFACE COTAN_EMULATED)
endif()

file(GLOB tests CONFIGURE_DEPENDS test_*.c)
foreach(source ${tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE cotan_private cotan_static cmocka)
  target_compile_options(${name} PRIVATE -O1) # they take longer to compile than to run
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endforeach()

file(GLOB plugin_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/plugin/*.c)
target_sources(test_device_graphs PRIVATE ${plugin_sources})

add_dependencies(test_plugin cotan_toy)
target_compile_definitions(test_plugin PRIVATE TOY_PATH="$<TARGET_FILE:cotan_toy>")
target_compile_definitions(test_api_program PRIVATE FILES="${PROJECT_SOURCE_DIR}/tests/programs/")
target_compile_definitions(test_stored_files PRIVATE STORED="${PROJECT_SOURCE_DIR}/tests/stored/")

# That test stands between the library and these system calls.
foreach(call open openat stat fstat faccessat readlink fchown fchmod read pread write fsync close
             linkat rename renameat unlink unlinkat)
  target_link_options(test_disk_faults PRIVATE LINKER:--wrap=${call})
endforeach()

add_library(unloadable MODULE unloadable.c)
target_link_libraries(unloadable PRIVATE cotan)
add_dependencies(test_unloading unloadable)
target_compile_definitions(test_unloading PRIVATE UNLOADABLE="$<TARGET_FILE:unloadable>"
                           SHARED_LIBRARY="$<TARGET_SONAME_FILE:cotan>")

set(locales ${CMAKE_CURRENT_BINARY_DIR}/locales)
add_custom_command(OUTPUT ${locales}/ready
                   COMMAND ${CMAKE_COMMAND} -E make_directory ${locales}
                   COMMAND localedef -i tr_TR -f ISO-8859-9 ${locales}/tr_TR.ISO-8859-9
                   COMMAND localedef -i ps_AF -f UTF-8 ${locales}/ps_AF.UTF-8
                   COMMAND ${CMAKE_COMMAND} -E touch ${locales}/ready)
target_sources(test_api_locale PRIVATE ${locales}/ready)
target_compile_definitions(test_api_locale PRIVATE LOCALES="${locales}")

target_compile_definitions(test_out_of_memory_files PRIVATE FILES="${PROJECT_SOURCE_DIR}/tests/programs/")
target_include_directories(test_out_of_memory_files SYSTEM PRIVATE ${COTAN_JANSSON_INCLUDE})
target_link_options(test_out_of_memory_eager PRIVATE LINKER:--wrap=pthread_create)

include(public_calls.cmake)
target_include_directories(test_api_bad_calls PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_compile_definitions(test_api_bad_calls PRIVATE FILES="${PROJECT_SOURCE_DIR}/tests/programs/")

set(fuzz ${PROJECT_SOURCE_DIR}/tests/fuzz)
target_sources(test_fuzz_findings PRIVATE ${fuzz}/trials.c ${fuzz}/try_program.c ${fuzz}/try_safetensors.c)
target_compile_definitions(test_fuzz_findings PRIVATE TESTS="${PROJECT_SOURCE_DIR}/tests/")
