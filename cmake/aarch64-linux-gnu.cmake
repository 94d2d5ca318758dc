# Cross-compiles for 64-bit Arm, and lets CTest run the tests under qemu-user:
#   cmake -B build/arm --toolchain cmake/aarch64-linux-gnu.cmake -DWOOTZ_TESTS=ON
# On Debian it needs the packages g++-aarch64-linux-gnu and qemu-user.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
# qemu's default processor has SVE, which makes NEON slower to emulate.
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu)
