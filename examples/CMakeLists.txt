find_package(ZLIB REQUIRED)

add_executable(fashion_mnist fashion_mnist.c dataset.c)
target_link_libraries(fashion_mnist PRIVATE cotan::cotan ZLIB::ZLIB m)
