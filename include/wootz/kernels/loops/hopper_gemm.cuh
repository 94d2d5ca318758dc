#pragma once

#include "wootz/kernels/loops/cluster_split.cuh"
#include "wootz/kernels/loops/parts.cuh"
#include "wootz/kernels/loops/tile_queue.cuh"
#include "wootz/ptx/grid.cuh"
#include "wootz/ptx/tma.cuh"
#include "wootz/tile/pipeline.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

/// The main loop on Hopper: persistent blocks in which one warpgroup feeds a ring of stages by
/// TMA, and others multiply them by wgmma.
///
/// `Config` names the parts (Scheduler, LoaderA, LoaderB, KStep, Epilogue) the `stages` and the
/// `resident_blocks` of a multiprocessor. With `pingpong`, two warpgroups take tiles in turn, so
/// that one's epilogue runs beside the other's products. Blocks take fixed turns, unless each
/// `claims_tiles` from a TileQueue, or has just one share of a ClusterSplitScheduler.
template <HopperParts Config>
class HopperGemm {
  using Scheduler = typename Config::Scheduler;
  using LoaderA = typename Config::LoaderA;
  using LoaderB = typename Config::LoaderB;
  using KStep = typename Config::KStep;
  using MMA = typename KStep::Product;
  using Epilogue = typename Config::Epilogue;
  using Addend = typename Epilogue::Addend;
  using Ring = tile::BarrierRing<Config::stages>;

  // Whether all threads of the producing warpgroup copy an operand, which else one loads by TMA.
  static constexpr bool copies_a = LoaderA::threads > 1;
  static constexpr bool copies_b = LoaderB::threads > 1;
  static_assert(copies_a || !copies_b);
  static constexpr bool splits_in_cluster = requires { requires Scheduler::splits_in_cluster; };
  static constexpr int consumers = Config::pingpong ? 2 : 1;
  static constexpr int consumer_warps = consumers * MMA::warps;
  // Where an even share of the registers is too few, the consumers get what the producers can
  // spare.
  static constexpr int groups = consumer_warps / 4;
  static constexpr int even_registers = 512 / Config::resident_blocks / (groups + 1) / 8 * 8;
  static constexpr bool moves_registers = even_registers < 240;
  static constexpr int consumer_registers =
      (even_registers * (groups + 1) - Config::producer_registers) / groups / 8 * 8;
  static_assert(consumer_warps <= 12);

  struct Stage {
    typename LoaderA::Stage a;
    typename LoaderB::Stage b;
  };

  // One thread takes longer to issue a small stage than the stage takes to land. Then each operand
  // has a warp, if the Config `loads_apart`. Or several take turns, but that delays the first
  // stage, since their loads mingle.
  static constexpr int sides = Config::loads_apart ? 2 : 1;
  static constexpr bool takes_turns =
      (sizeof(Stage) < 20'000 || LoaderA::issues_slowly || LoaderB::issues_slowly) && !copies_a &&
      sides == 1;
  static constexpr int producers = !takes_turns ? 1 : Config::stages < 4 ? Config::stages : 4;
  static_assert(sides == 1 || !copies_a);
  static constexpr bool has_one_lane = !copies_a && !Scheduler::needs_whole_warp;
  static constexpr int releasers = KStep::releases_early ? MMA::warps : MMA::warps / 4;

 public:
  using Params = GemmParams<Scheduler, typename LoaderA::Params, typename LoaderB::Params>;
  static constexpr int threads = 32 * consumer_warps + 128;

  struct Shared {
    Stage stages[Config::stages];
    typename Epilogue::Staging staging[consumer_warps];
    Ring ring;
    ptx::Barrier turn[consumers];
    Choose<Config::claims_tiles, TileQueue<Config::stages>, char> tiles;
    Choose<splits_in_cluster, ClusterSum<MMA>, char> cluster_sum;
  };

  WOOTZ_DEVICE static void run(const Params& params) {
    Shared& shared = tile::dynamic_shared<Shared>();
    const uint32 warp = ptx::warp_index();
    const uint32 cluster_blocks = params.scheduler.cluster().blocks();
    if (warp == 0 && ptx::elect_one()) {
      shared.ring.init(releasers * cluster_blocks, sides + 128 * (copies_a + copies_b));
      for (ptx::Barrier& turn : shared.turn) turn.init(MMA::warps);
      if constexpr (Config::claims_tiles) shared.tiles.init();
      if constexpr (splits_in_cluster) shared.cluster_sum.init();
      ptx::fence_barrier_init();
    }
    __syncthreads();
    if (splits_in_cluster || cluster_blocks > 1) ptx::sync_cluster();

    if (warp >= consumer_warps) {
      if constexpr (moves_registers) ptx::shrink_registers<Config::producer_registers>();
      const uint32 producer = warp - consumer_warps;
      if (copies_a || (producer < producers * sides && (!has_one_lane || ptx::elect_one())))
        produce(params, shared, producer);
    } else {
      if constexpr (moves_registers) ptx::grow_registers<consumer_registers>();
      consume(params, shared, warp);
    }
  }

 private:
  /// The tile of this round, which comes after `index`.
  template <bool IsWholeWarp>
  WOOTZ_DEVICE static uint32 next_tile(const Params& params, Shared& shared, uint32 count,
                                       uint32 index, uint32 round, bool claims) {
    if constexpr (Config::claims_tiles) {
      const Scheduler& scheduler = params.scheduler;
      if (claims) {
        shared.tiles.template claim<IsWholeWarp>(
            {params.claimed_tiles, count, scheduler.cluster().blocks()}, round,
            [&](uint32 tile) { return Scheduler::skips_tiles && scheduler.tile(tile).steps == 0; });
      }
      return shared.tiles.template follow<IsWholeWarp>(round);
    } else {
      return index + gridDim.x;
    }
  }

  template <class Loader>
  WOOTZ_DEVICE static void load_alone(const Loader& loader, typename Loader::Stage& stage,
                                      int k_block, ptx::Barrier& landed) {
    static_assert(has_one_lane);
    landed.arrive_expecting(loader.bytes(k_block));
    loader.load(stage, k_block, landed);
  }

  WOOTZ_DEVICE static void produce(const Params& params, Shared& shared, uint32 producer) {
    const auto& scheduler = params.scheduler;
    LoaderA a(params.a, scheduler.cluster());
    LoaderB b(params.b, scheduler.cluster());
    typename Ring::Position position{producer % producers};
    int step = producer % producers;
    const auto wait_for_operands = [&] {
      a.prefetch_map();
      b.prefetch_map();
      ptx::wait_for_prior_grids();
    };
    constexpr bool waits_first = Scheduler::reads_tables || Config::claims_tiles;
    if constexpr (waits_first) wait_for_operands();
    const uint32 count = scheduler.tile_count();
    uint32 index = blockIdx.x - gridDim.x;
    for (uint32 round = 0;; ++round) {
      index = next_tile<!has_one_lane>(params, shared, count, index, round, producer == 0);
      if (index >= count) break;
      auto tile = scheduler.tile(index);
      if (Scheduler::skips_tiles && tile.steps == 0) continue;
      a.start(tile);
      b.start(tile);
      if (!waits_first && index == blockIdx.x) wait_for_operands();
#pragma unroll 1
      for (; step < tile.steps; step += position.template advance_among<producers>()) {
        Stage& stage = shared.stages[position.stage];
        const auto k = tile.k_step(step);
        const auto a_block = KStep::a_block(k);
        const auto b_block = KStep::b_block(k);
        ptx::Barrier& landed = shared.ring.full[position.stage];
        shared.ring.wait_empty(position);
        if constexpr (sides > 1) {
          producer == 0 ? load_alone(a, stage.a, a_block, landed)
                        : load_alone(b, stage.b, b_block, landed);
        } else if (has_one_lane || ((!copies_a || producer == 0) && ptx::elect_one())) {
          landed.arrive_expecting(a.bytes(a_block) + b.bytes(b_block));
          if constexpr (!copies_a) a.load(stage.a, a_block, landed);
          if constexpr (!copies_b) b.load(stage.b, b_block, landed);
        }
        if constexpr (copies_a) a.load(stage.a, a_block, landed);
        if constexpr (copies_b) b.load(stage.b, b_block, landed);
      }
      step -= tile.steps;
      if constexpr (Addend::stages > 0) {
        for (; step < Addend::stages; step += position.template advance_among<producers>()) {
          const bool loads = sides == 1 || producer == 0;
          ptx::Barrier& landed = shared.ring.acquire(position, loads ? Addend::bytes(step) : 0);
          if (loads)
            Addend::load(params.epilogue, tile, step, &shared.stages[position.stage], landed);
        }
        step -= Addend::stages;
      }
    }
    if (copies_a || scheduler.cluster().blocks() > 1) {
      shared.ring.template wait_all_released<producers>(position);
    }
  }

  WOOTZ_DEVICE static void consume(const Params& params, Shared& shared, uint32 warp) {
    const auto& scheduler = params.scheduler;
    const uint32 consumer = warp / MMA::warps;
    const MMA mma(warp % MMA::warps);
    Epilogue epilogue(params.epilogue, scheduler, mma, shared.staging[warp]);
    // Each block of the cluster is told by one lane of each releasing warp or warpgroup.
    const uint32 told =
        KStep::releases_early ? ptx::lane_index() : 4 * ptx::lane_index() + warp % 4;
    const bool releases = told < scheduler.cluster().blocks();
    const auto release = [&](uint32 stage) {
      if constexpr (KStep::releases_early) __syncwarp();
      if (releases)
        Scheduler::has_clusters ? shared.ring.release(stage, told) : shared.ring.release(stage);
    };
    ptx::wait_for_prior_grids();

    typename Ring::Position position;
    const uint32 count = scheduler.tile_count();
    uint32 index = blockIdx.x - gridDim.x;
    for (uint32 round = 0;; ++round) {
      index = next_tile<true>(params, shared, count, index, round, false);
      if (index >= count) break;
      auto tile = scheduler.tile(index);
      // This shows the compiler that the warp agrees.
      if constexpr (Scheduler::reads_tables) tile.steps = __shfl_sync(~0U, tile.steps, 0);
      if (Scheduler::skips_tiles && tile.steps == 0) {
        if constexpr (!Config::claims_tiles) --round;
        continue;
      }
      if (round % consumers != consumer % consumers) {
        position.skip(tile.steps + Addend::stages);
        continue;
      }
      if constexpr (copies_a && MMA::warps > 4) {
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
      if (Config::pingpong && round > 0) shared.turn[consumer].wait((round - 1) / 2 % 2);

      uint32 previous = 0;
#pragma unroll KStep::unrolled_steps
      for (int step = 0; step < tile.steps; ++step, position.advance()) {
        const Stage& stage = shared.stages[position.stage];
        k_step.prepare();
        if (KStep::releases_early && step > 0) release(previous);
        shared.ring.wait_full(position);
        // cp.async writes as ordinary stores do, and wgmma reads as TMA does.
        if constexpr (copies_a) ptx::fence_for_async_reads();
        k_step.multiply(stage.a, stage.b, step, LoaderB::Stage::depth, LoaderB::Stage::extent);
        if (KStep::finishes_stages) release(position.stage);
        if (!KStep::finishes_stages && !KStep::releases_early && step > 0) release(previous);
        previous = position.stage;
        epilogue.overlap(step + 1 == tile.steps);
      }
      auto addend_position = position;
#pragma unroll
      for (int part = 0; part < Addend::stages; ++part, position.advance()) {
        shared.ring.wait_full(position);
        epilogue.addend.landed(part, &shared.stages[position.stage]);
      }
      if (Config::pingpong && ptx::lane_index() == 0)
        shared.turn[(consumer + 1) % consumers].arrive();

      auto& accumulators = k_step.finish();
      if (!KStep::finishes_stages) release(previous);
      if constexpr (splits_in_cluster) {
        static_assert(ClusterSum<MMA>::inbox_bytes <= sizeof(shared.stages) && Addend::stages == 0);
        if (!shared.cluster_sum.add_up(accumulators, shared.stages, warp)) return;
      }
      epilogue.add(accumulators);
      if constexpr (Addend::stages > 0) ptx::sync_warpgroup(warp / 4);
#pragma unroll
      for (int part = 0; part < Addend::stages; ++part, addend_position.advance()) {
        release(addend_position.stage);
      }
      epilogue.store(tile, accumulators);
    }
    epilogue.close();
  }
};

}  // namespace wootz::kernels
