#pragma once

// Small kernels that show what the runtime did. Each takes a Probe.

#include <string>

#include "cuda/runtime/kernel.h"
#include "wootz/ptx/tensor_map.h"

namespace wootz::test {

struct Probe {
  ptx::TensorMap map = {};
  void* out = nullptr;
  const void* in = nullptr;
  unsigned value = 0;
};

inline detail::cuda::KernelSource probe_kernel(const std::string& name, const std::string& body) {
  return {name, R"(#include "wootz/ptx/tensor_map.h"
struct Probe { wootz::ptx::TensorMap map; unsigned* out; const unsigned* in; unsigned value; };
extern "C" __global__ void )" +
                    name + "(const __grid_constant__ Probe p) {" + body + "}"};
}

/// out = value, plus `in` if there is one.
inline constexpr const char* add_body = R"(
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  p.out[i] = p.value + (p.in != nullptr ? p.in[i] : 0);)";

/// out[0] = value, after a fifth of a second or so.
inline constexpr const char* slow_body = R"(
  for (const long long start = clock64(); clock64() - start < 400000000;) {}
  p.out[0] = p.value;)";

/// out[0] = 7, by way of 1 KiB of static shared memory and word `value` of the dynamic.
inline constexpr const char* shared_body = R"(
  __shared__ volatile unsigned fixed[256];
  extern __shared__ volatile unsigned dynamic[];
  fixed[p.value % 256] = 7;
  dynamic[p.value] = fixed[p.value % 256];
  p.out[0] = dynamic[p.value];)";

/// out[block] = in[0] + 10 * cluster size + rank in the cluster.
inline constexpr const char* cluster_body = R"(
  asm volatile("griddepcontrol.wait;" ::: "memory");
  unsigned size, rank;
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(size));
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  p.out[blockIdx.x] = *static_cast<const volatile unsigned*>(p.in) + 10 * size + rank;)";

/// One thread loads the map's first box, of 1 KiB, and copies it to out as it landed.
inline constexpr const char* tma_body = R"(
  __shared__ __align__(1024) unsigned tile[256];
  __shared__ unsigned long long barrier;
  const unsigned tile_at = __cvta_generic_to_shared(tile);
  const unsigned barrier_at = __cvta_generic_to_shared(&barrier);
  asm volatile(
      "{ .reg .pred landed;"
      "mbarrier.init.shared.b64 [%1], 1;"
      "fence.proxy.async;"
      "mbarrier.arrive.expect_tx.shared.b64 _, [%1], 1024;"
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%2, {%3, %3, %3}], [%1];"
      "again: mbarrier.try_wait.parity.shared.b64 landed, [%1], 0;"
      "@!landed bra again; }" ::"r"(tile_at), "r"(barrier_at), "l"(&p.map), "r"(0) : "memory");
  for (int i = 0; i < 256; ++i) p.out[i] = tile[i];)";

}  // namespace wootz::test
