#pragma once

#include "wootz/ptx/memory.cuh"

namespace wootz::ptx {

/// Tells wgmma where an operand lies in a 1,024-byte aligned tile with the 128-byte swizzle.
/// `panel_bytes` separates its 128-byte wide panels, and matters only to an MN-major operand.
WOOTZ_DEVICE uint64 operand_descriptor(const void* start, uint32 panel_bytes) {
  constexpr uint64 eight_rows_bytes = 1024;
  constexpr uint64 swizzle_128 = 1;
  const uint32 low = (shared_address(start) & 0x3ffff) / 16 | panel_bytes / 16 << 16;
  return low | eight_rows_bytes / 16 << 32 | swizzle_128 << 62;
}

/// Orders earlier register accesses before the wgmmas that follow.
WOOTZ_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

WOOTZ_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
WOOTZ_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// The instruction names each of its N / 2 accumulators, so the lists are built up by macros.
// clang-format off
#define WOOTZ_SUMS_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define WOOTZ_SUMS_32 WOOTZ_SUMS_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define WOOTZ_SUMS_48 WOOTZ_SUMS_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define WOOTZ_SUMS_64 WOOTZ_SUMS_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define WOOTZ_SUMS_80 WOOTZ_SUMS_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define WOOTZ_SUMS_96 WOOTZ_SUMS_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define WOOTZ_SUMS_112 WOOTZ_SUMS_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define WOOTZ_SUMS_128 WOOTZ_SUMS_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define WOOTZ_SUMS_144 WOOTZ_SUMS_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define WOOTZ_SUMS_160 WOOTZ_SUMS_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define WOOTZ_SUMS_176 WOOTZ_SUMS_160 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define WOOTZ_SUMS_192 WOOTZ_SUMS_176 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define WOOTZ_SUMS_208 WOOTZ_SUMS_192 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define WOOTZ_SUMS_256 WOOTZ_SUMS_208 ", %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"

#define WOOTZ_BIND_8(j) "+f"(top[j].x), "+f"(top[j].y), "+f"(bottom[j].x), "+f"(bottom[j].y)
#define WOOTZ_BIND_16(j) WOOTZ_BIND_8(j), WOOTZ_BIND_8(j + 1)
#define WOOTZ_BIND_32(j) WOOTZ_BIND_16(j), WOOTZ_BIND_16(j + 2)
#define WOOTZ_BIND_48(j) WOOTZ_BIND_32(j), WOOTZ_BIND_16(j + 4)
#define WOOTZ_BIND_64(j) WOOTZ_BIND_32(j), WOOTZ_BIND_32(j + 4)
#define WOOTZ_BIND_80(j) WOOTZ_BIND_64(j), WOOTZ_BIND_16(j + 8)
#define WOOTZ_BIND_96(j) WOOTZ_BIND_80(j), WOOTZ_BIND_16(j + 10)
#define WOOTZ_BIND_112(j) WOOTZ_BIND_96(j), WOOTZ_BIND_16(j + 12)
#define WOOTZ_BIND_128(j) WOOTZ_BIND_112(j), WOOTZ_BIND_16(j + 14)
#define WOOTZ_BIND_144(j) WOOTZ_BIND_128(j), WOOTZ_BIND_16(j + 16)
#define WOOTZ_BIND_160(j) WOOTZ_BIND_128(j), WOOTZ_BIND_32(j + 16)
#define WOOTZ_BIND_176(j) WOOTZ_BIND_160(j), WOOTZ_BIND_16(j + 20)
#define WOOTZ_BIND_192(j) WOOTZ_BIND_160(j), WOOTZ_BIND_32(j + 20)
#define WOOTZ_BIND_208(j) WOOTZ_BIND_192(j), WOOTZ_BIND_16(j + 24)
#define WOOTZ_BIND_256(j) WOOTZ_BIND_192(j), WOOTZ_BIND_64(j + 24)

// Each width, with the numbers of the operands after its accumulators.
#define WOOTZ_EACH_WIDTH(CASE) \
  CASE(16, 8, 9, 10, 11, 12, 13, 14) \
  CASE(32, 16, 17, 18, 19, 20, 21, 22) \
  CASE(48, 24, 25, 26, 27, 28, 29, 30) \
  CASE(64, 32, 33, 34, 35, 36, 37, 38) \
  CASE(80, 40, 41, 42, 43, 44, 45, 46) \
  CASE(96, 48, 49, 50, 51, 52, 53, 54) \
  CASE(112, 56, 57, 58, 59, 60, 61, 62) \
  CASE(128, 64, 65, 66, 67, 68, 69, 70) \
  CASE(144, 72, 73, 74, 75, 76, 77, 78) \
  CASE(160, 80, 81, 82, 83, 84, 85, 86) \
  CASE(176, 88, 89, 90, 91, 92, 93, 94) \
  CASE(192, 96, 97, 98, 99, 100, 101, 102) \
  CASE(208, 104, 105, 106, 107, 108, 109, 110) \
  CASE(256, 128, 129, 130, 131, 132, 133, 134)

#define WOOTZ_WGMMA(n, types, ia, ib, iadd, transposes)                                      \
  asm volatile("{\n .reg .pred add;\n setp.ne.b32 add, %" #iadd ", 0;\n"                     \
               " wgmma.mma_async.sync.aligned.m64n" #n types " {" WOOTZ_SUMS_##n "},"        \
               " %" #ia ", %" #ib ", add, 1, 1" transposes ";\n}"                            \
               : WOOTZ_BIND_##n(0)                                                           \
               : "l"(a), "l"(b), "r"(int{add}), "n"(int{TransposeA}), "n"(int{TransposeB}))

#define WOOTZ_WGMMA_CASE(n, ia, ib, iadd, ita, itb, ...)                                     \
  if constexpr (Blocks * 8 == n && is_same<T, bfloat16>) {                                   \
    WOOTZ_WGMMA(n, "k16.f32.bf16.bf16", ia, ib, iadd, ", %" #ita ", %" #itb);                \
  } else if constexpr (Blocks * 8 == n && is_same<T, float16>) {                             \
    WOOTZ_WGMMA(n, "k16.f32.f16.f16", ia, ib, iadd, ", %" #ita ", %" #itb);                  \
  } else if constexpr (Blocks * 8 == n && is_same<T, float8_e4m3fn>) {                       \
    WOOTZ_WGMMA(n, "k32.f32.e4m3.e4m3", ia, ib, iadd, "");                                   \
  } else if constexpr (Blocks * 8 == n) {                                                    \
    WOOTZ_WGMMA(n, "k8.f32.tf32.tf32", ia, ib, iadd, "");                                    \
  } else

#define WOOTZ_WGMMA_ROWS(n, types, i0, i1, i2, i3, ib, iadd, transpose)                      \
  asm volatile("{\n .reg .pred add;\n setp.ne.b32 add, %" #iadd ", 0;\n"                     \
               " wgmma.mma_async.sync.aligned.m64n" #n types " {" WOOTZ_SUMS_##n "},"        \
               " {%" #i0 ", %" #i1 ", %" #i2 ", %" #i3 "}, %" #ib ", add, 1, 1" transpose ";\n}" \
               : WOOTZ_BIND_##n(0)                                                           \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{add}),          \
                 "n"(int{TransposeB}))

#define WOOTZ_WGMMA_ROWS_CASE(n, i0, i1, i2, i3, ib, iadd, itb)                              \
  if constexpr (Blocks * 8 == n && is_same<T, bfloat16>) {                                   \
    WOOTZ_WGMMA_ROWS(n, "k16.f32.bf16.bf16", i0, i1, i2, i3, ib, iadd, ", %" #itb);          \
  } else if constexpr (Blocks * 8 == n && is_same<T, float16>) {                             \
    WOOTZ_WGMMA_ROWS(n, "k16.f32.f16.f16", i0, i1, i2, i3, ib, iadd, ", %" #itb);            \
  } else if constexpr (Blocks * 8 == n) {                                                    \
    WOOTZ_WGMMA_ROWS(n, "k8.f32.tf32.tf32", i0, i1, i2, i3, ib, iadd, "");                   \
  } else

/// A warpgroup starts a product of 64 rows, 8 * Blocks columns and a depth of 32 bytes. It adds to
/// the accumulators if `add`, and else replaces them. `top` and `bottom` are a warp's two groups of
/// eight rows. `float` operands are TF32. Only 16-bit ones can be transposed.
template <class T, bool TransposeA, bool TransposeB, int Blocks, class Pair>
WOOTZ_DEVICE void wgmma(Pair* top, Pair* bottom, uint64 a, uint64 b, bool add) {
  static_assert(sizeof(T) == 2 || !(TransposeA || TransposeB));
  WOOTZ_EACH_WIDTH(WOOTZ_WGMMA_CASE)
  static_assert(Blocks == 0, "add a case for this width");
}

/// The same but for 8-bit types, with each warp's 16 rows of A in the registers that `mma` takes.
template <class T, bool TransposeB, int Blocks, class Pair>
WOOTZ_DEVICE void wgmma(Pair* top, Pair* bottom, const uint32 (&a)[4], uint64 b, bool add) {
  static_assert(sizeof(T) == 2 || !TransposeB);
  WOOTZ_EACH_WIDTH(WOOTZ_WGMMA_ROWS_CASE)
  static_assert(Blocks == 0, "add a case for this width");
}
// clang-format on

}  // namespace wootz::ptx
