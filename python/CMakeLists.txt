# cotan._C: the binding and the library's objects in one module, for Python 3.11 and later.
if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.26)
  set(python_component Development.SABIModule)
  set(python_target Python::SABIModule)
else()
  set(python_component Development.Module)
  set(python_target Python::Module)
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter ${python_component})

file(GLOB binding_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/ext/*.c)
add_library(cotan_python MODULE ${binding_sources} ${cotan_objects})
target_link_libraries(cotan_python PRIVATE cotan_private ${python_target} Threads::Threads m ${CMAKE_DL_LIBS})
target_compile_definitions(cotan_python PRIVATE Py_LIMITED_API=0x030B0000)
set_target_properties(cotan_python PROPERTIES PREFIX "" OUTPUT_NAME _C SUFFIX .abi3.so)

# Only the entry point is exported, so a host's own libcotan never mixes with this copy.
if(APPLE)
  target_link_options(cotan_python PRIVATE LINKER:-exported_symbol,_PyInit__C LINKER:-dead_strip)
else()
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/ext/exports.map)
  target_compile_options(cotan_python PRIVATE -fno-plt)
  target_link_options(cotan_python PRIVATE LINKER:--version-script=${exports} LINKER:--gc-sections)
  set_target_properties(cotan_python PROPERTIES LINK_DEPENDS ${exports})
endif()

if(SKBUILD)
  install(TARGETS cotan_python LIBRARY DESTINATION cotan COMPONENT python)
else()
  # Beside the package's sources, where PYTHONPATH=python finds it.
  set_target_properties(cotan_python PROPERTIES LIBRARY_OUTPUT_DIRECTORY
                                                ${CMAKE_CURRENT_SOURCE_DIR}/cotan)
endif()
