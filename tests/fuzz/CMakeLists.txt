# Coverage guides the fuzzers through the code that decides things, and leaves the kernels alone.
function(cotan_cover kinds)
  foreach(folder ${ARGN})
    file(GLOB_RECURSE sources ${PROJECT_SOURCE_DIR}/src/${folder}/*.c)
    set_property(SOURCE ${sources} DIRECTORY ${PROJECT_SOURCE_DIR} APPEND
                 PROPERTY COMPILE_OPTIONS -fsanitize-coverage=${kinds})
  endforeach()
endfunction()
cotan_cover(inline-8bit-counters,pc-table,trace-cmp io)
cotan_cover(inline-8bit-counters,pc-table compiler dispatch ir ops tensor)

foreach(target program safetensors)
  add_executable(fuzz_${target} fuzz_${target}.c try_${target}.c trials.c editing.c)
  target_link_libraries(fuzz_${target} PRIVATE cotan_private cotan_static)
  target_link_options(fuzz_${target} PRIVATE -fsanitize=fuzzer)
endforeach()
