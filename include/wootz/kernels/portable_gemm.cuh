#pragma once

#include "wootz/kernels/params.h"
#include "wootz/ptx/grid.cuh"
#include "wootz/tile/pipeline.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

/// The main loop for sm_80 and later: a block per tile, in which all warps both load and multiply.
/// `Config` names the parts (Scheduler, LoaderA, LoaderB, KStep, Epilogue) and the `stages`.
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

  union Shared {
    struct {
      typename LoaderA::Stage a[stages];
      typename LoaderB::Stage b[stages];
      typename LoaderA::Overhang a_overhang[stages];
      typename LoaderB::Overhang b_overhang[stages];
    } ring;
    typename Epilogue::Staging staging[MMA::warps];
  };

  WOOTZ_DEVICE static void run(const Params& params) {
    Shared& shared = tile::dynamic_shared<Shared>();
    auto& ring = shared.ring;
    const int warp = ptx::warp_index();
    const Tile tile = params.scheduler.tile(blockIdx.x);
    const LoaderA a(params.a, tile);
    const LoaderB b(params.b, tile);
    const MMA mma(warp);
    KStep k_step(mma);
    Epilogue epilogue(params.epilogue, mma, shared.staging[warp]);
    ptx::wait_for_prior_grids();
    epilogue.start(tile);

    tile::run_copy_pipeline<stages>(
        tile.steps,
        [&](int step, int stage) {
          a.load(ring.a[stage], ring.a_overhang[stage], KStep::a_block(tile.k_step(step)));
          b.load(ring.b[stage], ring.b_overhang[stage], KStep::b_block(tile.k_step(step)));
        },
        [&](int /*step*/, int stage) {
          a.landed(ring.a[stage], ring.a_overhang[stage]);
          b.landed(ring.b[stage], ring.b_overhang[stage]);
        },
        [&](int step, int stage) {
          k_step.multiply(ring.a[stage], ring.b[stage], tile.k_step(step), step == 0);
        });
    auto& sums = k_step.finish();
    epilogue.add(sums);
    __syncthreads();
    epilogue.store(tile, sums);
    epilogue.close();
  }
};

}  // namespace wootz::kernels
