#pragma once

#include "wootz/ptx/memory.cuh"

namespace wootz::ptx {

/// Where another block of the cluster has what this one has at `local` in its shared memory.
WOOTZ_DEVICE uint32 twin_address(const void* local, uint32 block_rank) {
  uint32 twin;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(twin)
      : "r"(shared_address(local)), "r"(block_rank));
  return twin;
}

/// An mbarrier in shared memory. A phase ends when all arrivals and all expected bytes are in.
struct Barrier {
  uint64 state;

  WOOTZ_DEVICE void init(uint32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)),
                 "r"(arrivals)
                 : "memory");
  }

  WOOTZ_DEVICE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  WOOTZ_DEVICE void arrive_expecting(uint32 bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
        "r"(bytes)
        : "memory");
  }

  /// Arrives once all of this thread's earlier cp.async copies have landed.
  WOOTZ_DEVICE void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(this))
                 : "memory");
  }

  /// Arrives at this barrier's twin in another block of the cluster, or in this one.
  WOOTZ_DEVICE void arrive_at(uint32 block_rank) {
    asm volatile(
        "{\n .reg .b32 twin;\n mapa.shared::cluster.u32 twin, %0, %1;\n"
        " mbarrier.arrive.shared::cluster.b64 _, [twin];\n}" ::"r"(shared_address(this)),
        "r"(block_rank)
        : "memory");
  }

  /// Waits for the end of the latest phase with this parity. On a new barrier, 1 passes at once.
  WOOTZ_DEVICE void wait(uint32 parity) {
    asm volatile(
        "{\n .reg .pred done;\n RETRY:\n"
        " mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n @!done bra RETRY;\n}" ::"r"(
            shared_address(this)),
        "r"(parity)
        : "memory");
  }
};

/// Writes two floats to the twin of `to` in a block of the cluster, as eight of the bytes that the
/// twin of `landed` expects.
WOOTZ_DEVICE void send(float2* to, float x, float y, Barrier& landed, uint32 block_rank) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%1, %2}, [%3];" ::
          "r"(twin_address(to, block_rank)),
      "f"(x), "f"(y), "r"(twin_address(&landed, block_rank))
      : "memory");
}

/// The same for four floats.
WOOTZ_DEVICE void send(float4* to, float4 values, Barrier& landed, uint32 block_rank) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
      " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(twin_address(to, block_rank)),
      "f"(values.x), "f"(values.y), "f"(values.z), "f"(values.w),
      "r"(twin_address(&landed, block_rank))
      : "memory");
}

/// The same for one word.
WOOTZ_DEVICE void send(uint32* to, uint32 word, Barrier& landed, uint32 block_rank) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];" ::"r"(
          twin_address(to, block_rank)),
      "r"(word), "r"(twin_address(&landed, block_rank))
      : "memory");
}

/// Makes initialised barriers visible to TMA and to the cluster, after the next synchronisation.
WOOTZ_DEVICE void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

}  // namespace wootz::ptx
