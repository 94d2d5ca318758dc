#pragma once

#include "wootz/ptx/barrier.cuh"
#include "wootz/ptx/tensor_map.h"

namespace wootz::ptx {

/// The first element of a box, innermost axis first.
struct BoxOrigin {
  int x, y, z;
};

WOOTZ_DEVICE void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// How soon L2 evicts the lines of a load. The values are the hardware's encodings.
enum class CachePolicy : uint64 { normal = 0x1000000000000000, evict_first = 0x12f0000000000000 };

/// Starts loading a box. Its bytes count towards `landed`.
WOOTZ_DEVICE void load_box(void* shared, const TensorMap& map, BoxOrigin at, Barrier& landed,
                           CachePolicy policy = CachePolicy::normal) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(shared_address(shared)),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(shared_address(&landed)), "l"(uint64(policy))
      : "memory");
}

/// The same, into every block of the cluster whose rank has its bit set in `blocks`.
WOOTZ_DEVICE void multicast_box(void* shared, const TensorMap& map, BoxOrigin at, Barrier& landed,
                                uint16 blocks, CachePolicy policy = CachePolicy::normal) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6, %7;" ::"r"(
          shared_address(shared)),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(shared_address(&landed)), "h"(blocks),
      "l"(uint64(policy))
      : "memory");
}

/// The corner of the first window of an im2col load. Spatial axes are outermost first.
struct PixelOrigin {
  int channel;
  int at[3];
  int image;
};

#define WOOTZ_LOAD_PIXELS(rank, coordinates, shifts)                                               \
  asm volatile("cp.async.bulk.tensor." rank                                                        \
               ".shared::cluster.global.im2col"                                                    \
               ".mbarrier::complete_tx::bytes [%0], [%1, {%3, " coordinates                        \
               ", %7}], [%2], {" shifts "};" ::"r"(shared_address(shared)),                        \
               "l"(&map), "r"(shared_address(&landed)), "r"(first.channel), "r"(first.at[2]),      \
               "r"(first.at[1]), "r"(first.at[0]), "r"(first.image), "h"(shift[2]), "h"(shift[1]), \
               "h"(shift[0])                                                                       \
               : "memory")

/// Starts loading the sample that lies `shift` from the corner of each of a row of windows. The map
/// has the last `axes` of the three.
WOOTZ_DEVICE void load_pixels(void* shared, const TensorMap& map, int axes,
                              const PixelOrigin& first, const uint16 (&shift)[3], Barrier& landed) {
  if (axes == 2) {
    WOOTZ_LOAD_PIXELS("4d", "%4, %5", "%8, %9");
  } else if (axes == 1) {
    WOOTZ_LOAD_PIXELS("3d", "%4", "%8");
  } else {
    WOOTZ_LOAD_PIXELS("5d", "%4, %5, %6", "%8, %9, %10");
  }
}

#undef WOOTZ_LOAD_PIXELS

/// Starts storing a box. What lies outside the array is dropped.
WOOTZ_DEVICE void store_box(const TensorMap& map, BoxOrigin at, const void* shared) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(&map),
      "r"(at.x), "r"(at.y), "r"(at.z), "r"(shared_address(shared))
      : "memory");
}

/// Starts adding floats in shared memory to as many in global memory, each atomically. It joins the
/// groups of box stores. Both addresses and `bytes` are multiples of 16.
WOOTZ_DEVICE void add_floats(float* global, const void* shared, uint32 bytes) {
  asm volatile(
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(global),
      "r"(shared_address(shared)), "r"(bytes)
      : "memory");
}

WOOTZ_DEVICE void commit_box_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// Waits until at most `Pending` of this thread's groups of stores still read shared memory.
template <int Pending>
WOOTZ_DEVICE void wait_box_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

/// Shows this thread's writes to shared memory to TMA and wgmma.
WOOTZ_DEVICE void fence_for_async_reads() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

}  // namespace wootz::ptx
