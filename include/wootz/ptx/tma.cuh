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

/// Starts storing a box. What lies outside the array is dropped.
WOOTZ_DEVICE void store_box(const TensorMap& map, BoxOrigin at, const void* shared) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(&map),
      "r"(at.x), "r"(at.y), "r"(at.z), "r"(shared_address(shared))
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
