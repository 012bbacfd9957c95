# A file of ops or of kernels exports one table, and the library finds it there: no list names them.

# Writes generated/HEADER, which calls TABLE(name) for each table that a C file in FOLDER defines.
# PATTERN matches the start of the definition, and its one group is the name.
function(cotan_list_tables header folder pattern)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.c)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
  set(text "")
  foreach(source ${sources})
    file(READ ${source} code)
    if(code MATCHES "\n${pattern}")
      string(APPEND text "TABLE(${CMAKE_MATCH_1})\n")
    endif()
  endforeach()
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/${header} CONTENT "${text}")
endfunction()

cotan_list_tables(op_tables.h src/ops "cti_op \\*const (cti_[a-z0-9_]+_ops)\\[")
cotan_list_tables(cpu_kernel_tables.h src/backend/cpu "const cti_kernel (cti_cpu_[a-z0-9_]+_kernels)\\[")
