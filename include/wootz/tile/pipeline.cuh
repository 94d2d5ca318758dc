#pragma once

#include "wootz/ptx/barrier.cuh"

namespace wootz::tile {

/// Runs `count` steps through a ring of shared-memory stages filled by cp.async, with one barrier
/// a step. Every thread of the block calls it, and each callback takes (step, stage):
/// `load` starts the step's copies, `landed` may rework what this thread copied, and `use` sees
/// the whole stage. Synchronise the block before the stages are reused.
///
/// From the second step on, `steady(stage, later_step, later_stage)` does the work of all three, as
/// long as the step that it loads is below `steady_end`. Without their branches, it can mix its
/// copies with its products.
template <int Stages, class Load, class Landed, class Use, class Steady = decltype(nullptr)>
WOOTZ_DEVICE void run_copy_pipeline(int count, Load load, Landed landed, Use use,
                                    int steady_end = 0, Steady steady = {}) {
  static_assert(Stages >= 2);
  // Steps below zero only fill the ring. They share the loop so that `load` is compiled once.
  int stage = 1;
#pragma unroll 1
  for (int step = 1 - Stages; step < count; ++step) {
    if (step >= 0) {
      ptx::wait_copies<Stages - 2>();
      landed(step, stage);
      __syncthreads();
    }
    if (step + Stages - 1 < count) load(step + Stages - 1, stage == 0 ? Stages - 1 : stage - 1);
    ptx::commit_copies();
    if (step >= 0) use(step, stage);
    stage = stage == Stages - 1 ? 0 : stage + 1;
    if constexpr (!is_same<Steady, decltype(nullptr)>) {
      if (step != 0) continue;
#pragma unroll 1
      for (; step + Stages < steady_end; ++step) {
        ptx::wait_copies<Stages - 2>();
        __syncthreads();
        steady(stage, step + Stages, stage == 0 ? Stages - 1 : stage - 1);
        ptx::commit_copies();
        stage = stage == Stages - 1 ? 0 : stage + 1;
      }
    }
  }
}

/// The same ring for a loop that takes its stages at several places. Every thread of the block
/// calls it, and `load(stage)` starts the next copies, if any are left.
template <int Stages>
class CopyRing {
  static_assert(Stages >= 2);

 public:
  template <class Load>
  WOOTZ_DEVICE explicit CopyRing(Load load) {
#pragma unroll
    for (int stage = 0; stage < Stages - 1; ++stage) {
      load(stage);
      ptx::commit_copies();
    }
  }

  /// Returns the next stage once it has landed, and refills the one that it returned before.
  template <class Load>
  WOOTZ_DEVICE int next(Load load) {
    return next(load, [](int /*stage*/) {});
  }

  /// `landed(stage)` may first rework what this thread copied.
  template <class Load, class Landed>
  WOOTZ_DEVICE int next(Load load, Landed landed) {
    ptx::wait_copies<Stages - 2>();
    landed(stage_ == Stages - 1 ? 0 : stage_ + 1);
    __syncthreads();
    load(stage_);
    ptx::commit_copies();
    stage_ = stage_ == Stages - 1 ? 0 : stage_ + 1;
    return stage_;
  }

 private:
  int stage_ = Stages - 1;
};

/// One side's place in a BarrierRing. Producer and consumers each start from a new one.
template <int Stages>
struct RingPosition {
  uint32 stage = 0;
  uint32 parity = 0;

  WOOTZ_DEVICE void advance() {
    if (++stage == Stages) {
      stage = 0;
      parity ^= 1;
    }
  }

  /// For one of `Producers`, which owns the stages that equal its first one modulo that number.
  /// Moves to its next stage, and returns how many steps on that is.
  template <int Producers>
  WOOTZ_DEVICE int advance_among() {
    static_assert(Producers <= Stages);
    const uint32 before = stage;
    stage += Producers;
    if (stage < Stages) return Producers;
    stage %= Producers;
    parity ^= 1;
    return static_cast<int>(Stages - before + stage);
  }

  WOOTZ_DEVICE void skip(uint32 steps) {
    parity ^= (stage + steps) / Stages % 2;
    stage = (stage + steps) % Stages;
  }
};

/// The barriers, in shared memory, with which a producer and its consumers pass stages round on
/// Hopper. A stage is refilled only when every block of the cluster has released it.
template <int Stages>
struct BarrierRing {
  using Position = RingPosition<Stages>;

  ptx::Barrier full[Stages];
  ptx::Barrier empty[Stages];

  /// `releases` counts the calls of `release` that reach this block for each use of a stage.
  /// `arrivals` counts `acquire` and any other arrivals that fill it.
  WOOTZ_DEVICE void init(uint32 releases, uint32 arrivals = 1) {
#pragma unroll
    for (int stage = 0; stage < Stages; ++stage) {
      full[stage].init(arrivals);
      empty[stage].init(releases);
    }
  }

  WOOTZ_DEVICE void wait_empty(Position at) { empty[at.stage].wait(at.parity ^ 1); }

  /// Waits until the stage is free, and returns the barrier on which `bytes` must land.
  WOOTZ_DEVICE ptx::Barrier& acquire(Position at, uint32 bytes) {
    wait_empty(at);
    full[at.stage].arrive_expecting(bytes);
    return full[at.stage];
  }

  WOOTZ_DEVICE void wait_full(Position at) { full[at.stage].wait(at.parity); }

  WOOTZ_DEVICE void release(uint32 stage) { empty[stage].arrive(); }
  WOOTZ_DEVICE void release(uint32 stage, uint32 block_rank) { empty[stage].arrive_at(block_rank); }

  /// The producer's last act: its block must outlive the releases that other blocks send it.
  template <int Producers = 1>
  WOOTZ_DEVICE void wait_all_released(Position at) {
    for (int steps = 0; steps < Stages; steps += at.template advance_among<Producers>()) {
      wait_empty(at);
    }
  }
};

}  // namespace wootz::tile
