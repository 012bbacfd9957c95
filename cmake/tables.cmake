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
cotan_list_tables(gpu_kernel_tables.h src/backend/gpu "const cti_kernel (cti_gpu_[a-z0-9_]+_kernels)\\[")

# Writes generated/gpu_sources.h, which has each NAME.cl as a string, after NAME.h if there is one.
# That may include one header of ir/ that has only constants.
# Each header of SCALAR_FOLDER is there too, as scalar_NAME.
function(cotan_embed_gpu_sources folder scalar_folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cl ${scalar_folder}/*.h)
  file(GLOB headers CONFIGURE_DEPENDS ${folder}/*.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources} ${headers})
  set(text "")
  foreach(source ${sources})
    get_filename_component(name ${source} NAME_WE)
    set(shared "")
    if(source MATCHES "\\.h$")
      set(name scalar_${name})
    elseif(EXISTS ${folder}/${name}.h)
      file(READ ${folder}/${name}.h shared)
      if(shared MATCHES "#include \"(ir/[a-z_]+\\.h)\"")
        set(included ${PROJECT_SOURCE_DIR}/src/${CMAKE_MATCH_1})
        set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${included})
        file(READ ${included} constants)
        string(PREPEND shared "${constants}")
      endif()
    endif()
    file(READ ${source} code)
    string(REGEX REPLACE "/\\*[^*]*\\*+([^/*][^*]*\\*+)*/" " " code "${shared}${code}")
    string(REGEX REPLACE "#include[^\n]*" "" code "${code}")
    string(REPLACE "\\\n" "" code "${code}")
    string(REGEX REPLACE " *\n[ \n]*" "\n" code "${code}")
    string(REGEX REPLACE "  +" " " code "${code}")
    string(REGEX REPLACE "([\\\"?])" "\\\\\\1" code "${code}")
    string(REPLACE "\n" "\\n\"\n\"" code "${code}")
    string(APPEND text "const char cti_gpu_source_${name}[] =\n\"${code}\";\n")
  endforeach()
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/gpu_sources.h CONTENT "@text@" @ONLY)
endfunction()

cotan_embed_gpu_sources(${PROJECT_SOURCE_DIR}/src/backend/gpu/kernels
                        ${PROJECT_SOURCE_DIR}/src/backend/scalar)
