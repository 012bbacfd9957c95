# Cross-compiles for 64-bit ARM Linux with Debian's gcc-aarch64-linux-gnu, and runs the tests under
# qemu-user. -DCMAKE_FIND_ROOT_PATH= may name a folder from tools/arm_libraries.sh.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu)
