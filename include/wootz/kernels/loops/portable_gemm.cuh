#pragma once

#include "wootz/kernels/loops/parts.cuh"
#include "wootz/ptx/grid.cuh"
#include "wootz/tile/pipeline.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

/// The main loop for sm_80 and later: a block per tile, in which all warps both load and multiply.
/// `Config` names the parts (Scheduler, LoaderA, LoaderB, KStep, Epilogue) and the `stages`. If it
/// `interleaves`, the copies of whole K blocks start among the products of an earlier step.
template <PortableParts Config>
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
    constexpr bool reads_tables = Config::Scheduler::reads_tables;
    if constexpr (reads_tables) {
      ptx::wait_for_prior_grids();
      if (blockIdx.x >= params.scheduler.tile_count()) return;
    }
    auto tile = params.scheduler.tile(blockIdx.x);
    if (reads_tables && tile.steps == 0) return;
    const LoaderA a(params.a, tile);
    const LoaderB b(params.b, tile);
    const MMA mma(warp);
    Epilogue epilogue(params.epilogue, params.scheduler, mma, shared.staging[warp]);
    if constexpr (!reads_tables) ptx::wait_for_prior_grids();
    epilogue.start(tile);
    KStep k_step(mma, tile);

    // A pipeline that is shorter than the ring leaves the stage before alone.
    constexpr int spare = KStep::reads_stage_before;
    const auto place = [](uint32 step, int index) {
      return spare > 0 ? int(step % stages) : index;
    };
    const auto load = [&](int step, int index) {
      index = place(step, index);
      Stage& stage = ring.stages[index];
      const auto k = tile.k_step(step);
      a.load(stage.a, ring.a_overhang[index], KStep::a_block(k));
      b.load(stage.b, ring.b_overhang[index], KStep::b_block(k));
    };
    const auto landed = [&](int step, int index) {
      index = place(step, index);
      Stage& stage = ring.stages[index];
      a.landed(stage.a, ring.a_overhang[index]);
      b.landed(stage.b, ring.b_overhang[index]);
    };
    const auto use = [&](int step, int index) {
      const Stage& stage = ring.stages[place(step, index)];
      k_step.prepare();
      k_step.multiply(stage.a, stage.b, step, b.depth_of(tile.k_first + step), b.extent());
    };
    if constexpr (Config::interleaves) {
      const auto steady = [&](int index, int later_step, int later_index) {
        Stage& later = ring.stages[later_index];
        k_step.multiply_around(
            ring.stages[index].a, ring.stages[index].b,
            [&] { a.load_whole(later.a, tile.k_step(later_step)); },
            [&] { b.load_whole(later.b, tile.k_step(later_step)); });
      };
      const int whole_steps = min(a.whole_blocks(), b.whole_blocks()) - tile.k_first;
      tile::run_copy_pipeline<stages>(tile.steps, load, landed, use, min(tile.steps, whole_steps),
                                      steady);
    } else {
      tile::run_copy_pipeline<stages - spare>(tile.steps, load, landed, use);
    }
    auto& accumulators = k_step.finish();
    epilogue.add(accumulators);
    __syncthreads();
    epilogue.store(tile, accumulators);
    epilogue.close();
  }
};

}  // namespace wootz::kernels
