#pragma once

#include "wootz/ptx/types.h"

namespace wootz::ptx {

WOOTZ_DEVICE uint32 shared_address(const void* pointer) {
  return static_cast<uint32>(__cvta_generic_to_shared(pointer));
}

/// Reads 16 bits, or nothing unless `wanted`. The compiler would branch around such a load.
WOOTZ_DEVICE uint32 load_half_or_zero(const void* global, bool wanted) {
  uint32 bits = 0;
  asm volatile("{\n .reg .pred p;\n setp.ne.b32 p, %2, 0;\n @p ld.global.u16 %0, [%1];\n}"
               : "+r"(bits)
               : "l"(global), "r"(int{wanted}));
  return bits;
}

/// Reads 1, 2 or 4 aligned words that are needed once. Fewer than 4 share sectors, so L1 keeps
/// those.
template <int Count>
WOOTZ_DEVICE void load_once(uint32* words, const void* global) {
  if constexpr (Count == 4) {
    asm volatile("ld.global.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(global));
  } else if constexpr (Count == 2) {
    asm volatile("ld.global.v2.b32 {%0, %1}, [%2];" : "=r"(words[0]), "=r"(words[1]) : "l"(global));
  } else {
    asm volatile("ld.global.b32 %0, [%1];" : "=r"(words[0]) : "l"(global));
  }
}

WOOTZ_DEVICE void prefetch_to_l2(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

/// The same for a range, on Hopper. Its address and `bytes` are multiples of 16.
WOOTZ_DEVICE void prefetch_to_l2(const void* global, uint32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(global), "r"(bytes));
}

// Left to itself, the compiler splits some wide stores into words.

WOOTZ_DEVICE void store_global(void* global, uint4 words) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(global), "r"(words.x), "r"(words.y),
               "r"(words.z), "r"(words.w));
}

WOOTZ_DEVICE void store_global_if(bool wanted, void* global, uint32 x, uint32 y) {
  asm volatile(
      "{\n .reg .pred p;\n setp.ne.b32 p, %3, 0;\n @p st.global.v2.b32 [%0], {%1, %2};\n}" ::"l"(
          global),
      "r"(x), "r"(y), "r"(int{wanted}));
}

WOOTZ_DEVICE void store_global_if(bool wanted, float* global, float x, float y) {
  asm volatile(
      "{\n .reg .pred p;\n setp.ne.b32 p, %3, 0;\n @p st.global.v2.f32 [%0], {%1, %2};\n}" ::"l"(
          global),
      "f"(x), "f"(y), "r"(int{wanted}));
}

/// Adds atomically, without waiting for the old value.
WOOTZ_DEVICE void add_float(float* global, float value) {
  asm volatile("red.global.add.f32 [%0], %1;" ::"l"(global), "f"(value));
}

WOOTZ_DEVICE void store_shared(void* shared, uint4 words) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(shared)),
               "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
               : "memory");
}

/// What a copy brings into L2: all of each 128-byte line that it touches, or no more than it needs.
enum class Fetch { lines, exact };

#define WOOTZ_COPY_ASYNC(before, cache, after, ...)                                           \
  if constexpr (How == Fetch::lines) {                                                        \
    asm volatile("{\n" before " cp.async." cache ".shared.global.L2::128B [%0], [%1], " after \
                 ";\n}" ::__VA_ARGS__                                                         \
                 : "memory");                                                                 \
  } else {                                                                                    \
    asm volatile("{\n" before " cp.async." cache ".shared.global [%0], [%1], " after          \
                 ";\n}" ::__VA_ARGS__                                                         \
                 : "memory");                                                                 \
  }

/// Starts a copy of 16 aligned bytes from global to shared memory.
template <Fetch How = Fetch::lines>
WOOTZ_DEVICE void copy_async(void* shared, const void* global) {
  WOOTZ_COPY_ASYNC("", "cg", "16", "r"(shared_address(shared)), "l"(global))
}

/// The same, but reads only the first `bytes`, from 0 to 16, and writes zeros for the rest.
/// Such copies serve short rows that share lines, so they go through L1.
template <Fetch How = Fetch::lines>
WOOTZ_DEVICE void copy_async(void* shared, const void* global, int bytes) {
  WOOTZ_COPY_ASYNC("", "ca", "16, %2", "r"(shared_address(shared)), "l"(global), "r"(bytes))
}

/// Starts a copy of 4, 8 or 16 aligned bytes or, unless `valid`, reads nothing and writes zeros.
template <int Bytes, Fetch How = Fetch::lines>
WOOTZ_DEVICE void copy_async_or_zero(void* shared, const void* global, bool valid) {
#define WOOTZ_COPY_OR_ZERO(cache, bytes)                                                    \
  WOOTZ_COPY_ASYNC(" .reg .pred zero;\n setp.eq.b32 zero, %2, 0;\n", cache, bytes ", zero", \
                   "r"(shared_address(shared)), "l"(global), "r"(int{valid}))
  if constexpr (Bytes == 16) {
    WOOTZ_COPY_OR_ZERO("cg", "16")
  } else if constexpr (Bytes == 8) {
    WOOTZ_COPY_OR_ZERO("ca", "8")
  } else {
    WOOTZ_COPY_OR_ZERO("ca", "4")
  }
}

#undef WOOTZ_COPY_OR_ZERO
#undef WOOTZ_COPY_ASYNC

WOOTZ_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most `Pending` of this thread's committed groups are under way.
template <int Pending>
WOOTZ_DEVICE void wait_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// Loads four 8x8 blocks of 16-bit elements. Each eight lanes give the row addresses of one.
template <bool Transpose>
WOOTZ_DEVICE void load_blocks(uint32& r0, uint32& r1, uint32& r2, uint32& r3, const void* row) {
  if constexpr (Transpose) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r0), "=r"(r1), "=r"(r2), "=r"(r3)
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r0), "=r"(r1), "=r"(r2), "=r"(r3)
                 : "r"(shared_address(row))
                 : "memory");
  }
}

/// Transposes an 8x8 block of 16-bit elements, of which each lane has a pair.
WOOTZ_DEVICE uint32 transpose_block(uint32 pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

/// The inverse of `load_blocks<false>`. Needs sm_90.
WOOTZ_DEVICE void store_blocks(void* row, uint32 r0, uint32 r1, uint32 r2, uint32 r3) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
      "r"(r0), "r"(r1), "r"(r2), "r"(r3)
      : "memory");
}

/// The inverse of `load_blocks<true>`. Needs sm_90.
WOOTZ_DEVICE void store_transposed_blocks(void* row, uint32 r0, uint32 r1, uint32 r2, uint32 r3) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                   shared_address(row)),
               "r"(r0), "r"(r1), "r"(r2), "r"(r3)
               : "memory");
}

}  // namespace wootz::ptx
