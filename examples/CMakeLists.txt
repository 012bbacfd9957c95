find_package(ZLIB REQUIRED)

add_executable(fashion_mnist fashion_mnist.c dataset.c)
target_link_libraries(fashion_mnist PRIVATE cotan::cotan ZLIB::ZLIB m)

add_executable(char_gpt char_gpt.c)
target_link_libraries(char_gpt PRIVATE cotan::cotan m)

add_executable(pinn pinn.c)
target_link_libraries(pinn PRIVATE cotan::cotan m)
if(COTAN_BUILD_TESTS)
  add_test(NAME example_pinn COMMAND pinn) # it checks its own answer
endif()

add_executable(resume resume.c)
target_link_libraries(resume PRIVATE cotan::cotan)

# One file that needs no library at run time. It needs libc's and Jansson's static forms to link.
add_executable(resume_static EXCLUDE_FROM_ALL resume.c)
target_link_libraries(resume_static PRIVATE $<TARGET_FILE:cotan_static> jansson m)
target_include_directories(resume_static PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_options(resume_static PRIVATE -static -s -pthread LINKER:--gc-sections)
add_dependencies(resume_static cotan_static)
