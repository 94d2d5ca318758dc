#pragma once

#include "wootz/kernels/params.h"
#include "wootz/ptx/grid.cuh"
#include "wootz/tile/pipeline.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

/// The main loop for sm_80 and later: a block per tile, in which all warps both load and multiply.
/// `Config` names the parts (Scheduler, LoaderA, LoaderB, KStep, Epilogue) and the `stages`. If it
/// `interleaves`, the copies of whole K blocks start among the products of an earlier step.
template <class Config>
class PortableGemm {
  using LoaderA = typename Config::LoaderA;
  using LoaderB = typename Config::LoaderB;
  using KStep = typename Config::KStep;
  using MMA = typename KStep::Product;
  using Epilogue = typename Config::Epilogue;
  static constexpr int stages = Config::stages;

 public:
  using Params =
      GemmParams<typename Config::Scheduler, typename LoaderA::Params, typename LoaderB::Params>;
  static constexpr int threads = 32 * MMA::warps;

  struct Stage {
    typename LoaderA::Stage a;
    typename LoaderB::Stage b;
  };

  /// A launch need only provide the stages that its tiles have steps for.
  union Shared {
    struct {
      typename LoaderA::Overhang a_overhang[Config::stages];
      typename LoaderB::Overhang b_overhang[Config::stages];
      Stage stages[Config::stages];
    } ring;
    typename Epilogue::Staging staging[MMA::warps];
  };

  WOOTZ_DEVICE static void run(const Params& params) {
    Shared& shared = tile::dynamic_shared<Shared>();

    auto& ring = shared.ring;
    const int warp = ptx::warp_index();
    constexpr bool is_routed = Config::Scheduler::is_routed;
    if constexpr (is_routed) {
      ptx::wait_for_prior_grids();
      if (blockIdx.x >= params.scheduler.tile_count()) return;
    }
    auto tile = params.scheduler.tile(blockIdx.x);
    if (is_routed && tile.steps == 0) return;
    const LoaderA a(params.a, tile);
    const LoaderB b(params.b, tile);
    const MMA mma(warp);
    KStep k_step(mma, tile);
    Epilogue epilogue(params.epilogue, mma, shared.staging[warp]);
    if constexpr (!is_routed) ptx::wait_for_prior_grids();
    epilogue.start(tile);

    const auto load = [&](int step, int index) {
      Stage& stage = ring.stages[index];
      const auto k = tile.k_step(step);
      a.load(stage.a, ring.a_overhang[index], KStep::a_block(k));
      b.load(stage.b, ring.b_overhang[index], KStep::b_block(k));
    };
    const auto landed = [&](int /*step*/, int index) {
      Stage& stage = ring.stages[index];
      a.landed(stage.a, ring.a_overhang[index]);
      b.landed(stage.b, ring.b_overhang[index]);
    };
    const auto use = [&](int step, int index) {
      const Stage& stage = ring.stages[index];
      if constexpr (Config::Scheduler::is_masked) {
        k_step.prepare();
        k_step.multiply(stage.a, stage.b);
      } else {
        const int k = tile.k_step(step);
        k_step.multiply(stage.a, stage.b, k, step == 0, b.depth_of(KStep::b_block(k)), b.extent());
      }
    };
    if constexpr (Config::interleaves) {
      const auto steady = [&](int index, int later_step, int later_index) {
        Stage& later = ring.stages[later_index];
        k_step.multiply_around(ring.stages[index].a, ring.stages[index].b, [&](int slice) {
          if (slice == 1) a.load_whole(later.a, tile.k_step(later_step));
          if (slice == 2) b.load_whole(later.b, tile.k_step(later_step));
        });
      };
      const int whole_steps = min(a.whole_blocks(), b.whole_blocks()) - tile.k_first;
      tile::run_copy_pipeline<stages>(tile.steps, load, landed, use, min(tile.steps, whole_steps),
                                      steady);
    } else {
      tile::run_copy_pipeline<stages>(tile.steps, load, landed, use);
    }
    auto& sums = k_step.finish();
    epilogue.add(sums);
    __syncthreads();
    epilogue.store(tile, sums);
    epilogue.close();
  }
};

}  // namespace wootz::kernels
