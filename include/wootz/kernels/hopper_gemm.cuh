#pragma once

#include "wootz/kernels/params.h"
#include "wootz/kernels/tile_queue.cuh"
#include "wootz/ptx/grid.cuh"
#include "wootz/ptx/tma.cuh"
#include "wootz/tile/pipeline.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

/// The main loop on Hopper: persistent blocks in which one warpgroup feeds a ring of stages by
/// TMA, and others multiply them by wgmma.
///
/// `Config` names the parts (Scheduler, LoaderA, LoaderB, KStep, Epilogue) and two numbers:
/// `stages`, and `teams`. A team is the warpgroups that share a tile. Two teams take turns, so that
/// one's epilogue runs beside the other's products.
template <class Config>
class HopperGemm {
  using LoaderA = typename Config::LoaderA;
  using LoaderB = typename Config::LoaderB;
  using KStep = typename Config::KStep;
  using MMA = typename KStep::Product;
  using Epilogue = typename Config::Epilogue;
  using Addend = typename Epilogue::Addend;
  using Ring = tile::BarrierRing<Config::stages>;

  static constexpr bool is_routed = Config::Scheduler::is_routed;
  static constexpr bool is_queued = Config::Scheduler::is_queued;
  static constexpr bool is_masked = Config::Scheduler::is_masked;
  /// Whether all threads of the producing warpgroup copy A, beside the one that loads B by TMA.
  static constexpr bool gathers = LoaderA::threads > 1;
  static constexpr int teams = Config::teams;
  static constexpr int consumer_warps = teams * MMA::warps;
  // With a second consumer warpgroup, an even share of the registers is too few for large tiles.
  static constexpr bool moves_registers = consumer_warps >= 8;
  static constexpr bool has_three = consumer_warps == 12;
  static_assert(teams <= 2 && consumer_warps <= 12);

  struct Stage {
    typename LoaderA::Stage a;
    typename LoaderB::Stage b;
  };

  // One thread takes longer to issue a small, masked or unfolded stage than the stage takes to
  // land. Several delay the first stage, since their loads mingle.
  static constexpr bool walks_taps = requires { LoaderA::walks_taps; };
  static constexpr int producers = (sizeof(Stage) < 20'000 || is_masked || walks_taps) && !gathers
                                       ? (Config::stages < 4 ? Config::stages : 4)
                                       : 1;
  /// The warps of a masked step do not keep together, so each releases a stage for itself.
  static constexpr int releasers = is_masked ? MMA::warps : MMA::warps / 4;

 public:
  using Params =
      GemmParams<typename Config::Scheduler, typename LoaderA::Params, typename LoaderB::Params>;
  static constexpr int threads = 32 * consumer_warps + 128;

  struct Shared {
    Stage stages[Config::stages];
    typename Epilogue::Staging staging[consumer_warps];
    Ring ring;
    ptx::Barrier turn[teams];
    Choose<is_queued, TileQueue<Config::stages>, FixedTurns> tiles;
  };

  WOOTZ_DEVICE static void run(const Params& params) {
    Shared& shared = tile::dynamic_shared<Shared>();
    const uint32 warp = ptx::warp_index();
    const uint32 cluster_blocks = cluster_of(params).blocks();
    if (warp == 0 && ptx::elect_one()) {
      shared.ring.init(releasers * cluster_blocks, gathers ? LoaderA::threads + 1 : 1);
      for (ptx::Barrier& turn : shared.turn) turn.init(MMA::warps);
      shared.tiles.init();
      ptx::fence_barrier_init();
    }
    __syncthreads();
    if (cluster_blocks > 1) ptx::sync_cluster();

    if (warp >= consumer_warps) {
      if constexpr (moves_registers) ptx::shrink_registers<has_three ? 32 : 40>();
      const uint32 producer = warp - consumer_warps;
      if (gathers || (producer < producers && (is_masked || ptx::elect_one())))
        produce(params, shared, producer);
    } else {
      if constexpr (moves_registers) ptx::grow_registers<has_three ? 160 : 232>();
      consume(params, shared, warp);
    }
  }

 private:
  WOOTZ_DEVICE static ClusterShape cluster_of(const Params& params) {
    if constexpr (is_queued) {
      return {};
    } else {
      return params.scheduler.cluster;
    }
  }

  WOOTZ_DEVICE static void produce(const Params& params, Shared& shared, uint32 producer) {
    const auto& scheduler = params.scheduler;
    LoaderA a(params.a, cluster_of(params));
    LoaderB b(params.b, cluster_of(params));
    typename Ring::Position position{producer % producers};
    int step = producer % producers;
    const auto wait_for_operands = [&] {
      a.prefetch_map();
      b.prefetch_map();
      ptx::wait_for_prior_grids();
    };
    if constexpr (is_routed) wait_for_operands();
    const uint32 count = scheduler.tile_count();
    for (uint32 index = blockIdx.x, round = 0; index < count;
         index = producer == 0 ? shared.tiles.claim(scheduler, index, round++)
                               : shared.tiles.follow(index, round++)) {
      auto tile = scheduler.tile(index);
      if (is_routed && tile.steps == 0) continue;
      a.start(tile);
      b.start(tile);
      if (!is_routed && index == blockIdx.x) wait_for_operands();
#pragma unroll 1
      for (; step < tile.steps; step += position.template advance_among<producers>()) {
        Stage& stage = shared.stages[position.stage];
        const auto k = tile.k_step(step);
        const auto a_block = KStep::a_block(k);
        const auto b_block = KStep::b_block(k);
        ptx::Barrier& landed = shared.ring.full[position.stage];
        shared.ring.wait_empty(position);
        if constexpr (gathers) {
          if (producer == 0 && ptx::elect_one()) {
            landed.arrive_expecting(b.bytes(b_block));
            b.load(stage.b, b_block, landed);
          }
          a.load(stage.a, a_block, landed);
        } else if (!is_masked || ptx::elect_one()) {
          landed.arrive_expecting(a.bytes(a_block) + b.bytes(b_block));
          a.load(stage.a, a_block, landed);
          b.load(stage.b, b_block, landed);
        }
      }
      step -= tile.steps;
      if constexpr (Addend::stages > 0) {
        for (; step < Addend::stages; step += position.template advance_among<producers>()) {
          Addend::load(params.epilogue, tile, step, &shared.stages[position.stage],
                       shared.ring.acquire(position, Addend::bytes(step)));
        }
        step -= Addend::stages;
      }
    }
    if (gathers || cluster_of(params).blocks() > 1) {
      shared.ring.template wait_all_released<producers>(position);
    }
  }

  WOOTZ_DEVICE static void consume(const Params& params, Shared& shared, uint32 warp) {
    const auto& scheduler = params.scheduler;
    const uint32 team = warp / MMA::warps;
    const MMA mma(warp % MMA::warps);
    Epilogue epilogue(params.epilogue, mma, shared.staging[warp]);
    // In each warpgroup, the first lane of warp `w` tells block `w` of the cluster.
    const bool releases =
        ptx::lane_index() == 0 && (is_masked || warp % 4 < cluster_of(params).blocks());
    const auto release = [&](uint32 stage) {
      if constexpr (is_masked) __syncwarp();
      if (releases) is_queued ? shared.ring.release(stage) : shared.ring.release(stage, warp % 4);
    };
    ptx::wait_for_prior_grids();

    typename Ring::Position position;
    uint32 round = 0;
    const uint32 count = scheduler.tile_count();
    for (uint32 index = blockIdx.x; index < count; index = shared.tiles.follow(index, round++)) {
      auto tile = scheduler.tile(index);
      if constexpr (is_routed) {
        tile.steps = __shfl_sync(~0U, tile.steps, 0);  // Shows the compiler that the warp agrees.
        if (tile.steps == 0) {
          --round;
          continue;
        }
      }
      if (round % teams != team % teams) {
        position.skip(tile.steps + Addend::stages);
        continue;
      }
      if constexpr (gathers && MMA::warps > 4) {
        // A warpgroup with only padding leaves the tensor cores to the other one.
        if (__shfl_sync(~0U, tile.used_rows, 0) <= mma.group_row()) {
#pragma unroll 1
          for (int step = 0; step < tile.steps; ++step, position.advance()) {
            if (warp % 4 != 0) continue;
            shared.ring.wait_full(position);
            release(position.stage);
          }
          ptx::sync_warpgroup(warp / 4);
          continue;
        }
      }
      epilogue.start(tile);
      KStep k_step(mma, tile);
      if (teams == 2 && round > 0) shared.turn[team].wait((round - 1) / 2 % 2);

      uint32 previous = 0;
#pragma unroll 1
      for (int step = 0; step < tile.steps; ++step, position.advance()) {
        const Stage& stage = shared.stages[position.stage];
        if constexpr (is_masked) {
          // Loads set the pace, so a stage is released before the wait for the next.
          k_step.prepare();
          if (step > 0) release(previous);
          shared.ring.wait_full(position);
          k_step.multiply(stage.a, stage.b);
        } else {
          shared.ring.wait_full(position);
          // cp.async writes as ordinary stores do, and wgmma reads as TMA does.
          if constexpr (gathers) ptx::fence_for_async_reads();
          k_step.multiply(stage.a, stage.b, tile.k_step(step), step == 0);
          if (step > 0) release(previous);
        }
        previous = position.stage;
        epilogue.overlap(step + 1 == tile.steps);
      }
      auto addend_position = position;
      if constexpr (Addend::stages > 0) {
#pragma unroll
        for (int part = 0; part < Addend::stages; ++part, position.advance()) {
          shared.ring.wait_full(position);
          epilogue.addend.landed(part, &shared.stages[position.stage]);
        }
      }
      if (teams == 2 && ptx::lane_index() == 0) shared.turn[(team + 1) % teams].arrive();

      auto& sums = k_step.finish();
      release(previous);
      epilogue.add(sums);
      if constexpr (Addend::stages > 0) ptx::sync_warpgroup(warp / 4);
#pragma unroll
      for (int part = 0; part < Addend::stages; ++part, addend_position.advance()) {
        release(addend_position.stage);
      }
      epilogue.store(tile, sums);
    }
    epilogue.close();
  }
};

}  // namespace wootz::kernels
