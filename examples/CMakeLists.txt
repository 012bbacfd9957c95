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
