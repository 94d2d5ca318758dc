#pragma once

#include "wootz/ptx/types.h"

namespace wootz::ptx {

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
inline constexpr bool is_hopper = true;
#else
inline constexpr bool is_hopper = false;
#endif

/// Lets a kernel that was launched early touch global memory: returns when the kernels before it
/// in the stream are done. From then on, the next one may be launched early in its turn.
WOOTZ_DEVICE void wait_for_prior_grids() {
  if constexpr (is_hopper) {
    asm volatile("griddepcontrol.wait;\n griddepcontrol.launch_dependents;" ::: "memory");
  }
}

/// Lets the next kernel be launched even before those ahead of this one are done.
WOOTZ_DEVICE void let_next_grid_start() {
  if constexpr (is_hopper) asm volatile("griddepcontrol.launch_dependents;");
}

WOOTZ_DEVICE uint32 cluster_blocks() {
  uint32 blocks;
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(blocks));
  return blocks;
}

/// Every thread of the cluster calls this. It orders no memory: fence first.
WOOTZ_DEVICE void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;\n barrier.cluster.wait.aligned;" ::
                   : "memory");
}

/// A barrier for the 128 threads of one warpgroup.
WOOTZ_DEVICE void sync_warpgroup(uint32 warpgroup) {
  asm volatile("bar.sync %0, 128;" ::"r"(warpgroup + 1) : "memory");
}

/// Whether it holds for any thread of a warpgroup. It is a barrier too, as `sync_warpgroup` is.
WOOTZ_DEVICE bool any_in_warpgroup(uint32 warpgroup, bool holds) {
  uint32 any;
  asm volatile(
      "{\n .reg .pred p;\n setp.ne.b32 p, %2, 0;\n bar.red.or.pred p, %1, 128, p;\n"
      " selp.u32 %0, 1, 0, p;\n}"
      : "=r"(any)
      : "r"(warpgroup + 1), "r"(int{holds})
      : "memory");
  return any != 0;
}

/// A warpgroup waits until another has passed it the turn. It shares its barrier with
/// `sync_warpgroup`.
WOOTZ_DEVICE void wait_turn(uint32 warpgroup) {
  asm volatile("bar.sync %0, 256;" ::"r"(warpgroup + 1) : "memory");
}

WOOTZ_DEVICE void pass_turn(uint32 warpgroup) {
  asm volatile("bar.arrive %0, 256;" ::"r"(warpgroup + 1) : "memory");
}

/// Gives each thread of this warpgroup fewer registers, for other warpgroups to take.
template <int Registers>
WOOTZ_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
WOOTZ_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

/// True in one lane of a converged warp, always the same. Unlike after a test of the lane index,
/// the compiler knows that a single thread goes on, and keeps TMA's operands in uniform registers.
WOOTZ_DEVICE bool elect_one() {
  uint32 elected;
  asm volatile("{\n .reg .pred p;\n elect.sync _|p, 0xffffffff;\n selp.u32 %0, 1, 0, p;\n}"
               : "=r"(elected));
  return elected != 0;
}

WOOTZ_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % 32); }

/// The shuffle tells the compiler that the whole warp has one value.
WOOTZ_DEVICE int warp_index() { return __shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0); }

}  // namespace wootz::ptx
