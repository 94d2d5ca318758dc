#pragma once

// What the two main loops ask of their parts.

#include "wootz/kernels/loops/params.h"
#include "wootz/ptx/barrier.cuh"

namespace wootz::kernels {

/// Yields the tiles. It is a kernel parameter, so the host fills it in.
template <class S>
concept TileScheduler = requires(const S scheduler, uint32 index) {
  uint32{scheduler.tile_count()};
  static_cast<const Tile&>(scheduler.tile(index));
  ClusterShape{scheduler.cluster()};
  bool{S::reads_tables};  // That an earlier kernel wrote.
  bool{S::skips_tiles};   // Some may have no steps.
  bool{S::has_clusters};
  bool{S::needs_whole_warp};  // To make a tile and to find its steps.
};

/// Fills one operand's share of a stage of Hopper's loop, for one tile after another.
template <class L, class SchedulerTile>
concept HopperLoader = requires(L loader, typename L::Params params, typename L::Stage stage,
                                SchedulerTile tile, ptx::Barrier landed) {
  L(params, ClusterShape{});
  loader.prefetch_map();
  loader.start(tile);
  uint32{loader.bytes(/*k_block=*/{})};  // That TMA reports to `landed`.
  loader.load(stage, /*k_block=*/{}, landed);
  int{L::threads};  // 1 for TMA, or 128 that copy and each arrive. B may copy only if A does.
  bool{L::issues_slowly};  // Then several warps take turns.
};

/// Starts the copies of one operand's share of a stage of the portable loop, for one tile. If the
/// loop interleaves, it also has `whole_blocks()`, which `load_whole` copies without checks.
template <class L, class SchedulerTile>
concept PortableLoader = requires(const L loader, typename L::Params params, SchedulerTile tile,
                                  typename L::Stage stage, typename L::Overhang overhang) {
  L(params, tile);
  loader.load(stage, overhang, 0);
  loader.landed(stage, overhang);
};

/// Multiplies landed stages into the accumulators of one tile. StepDefaults has the usual answers.
/// If the portable loop interleaves, it also has `multiply_around`.
template <class K, class SchedulerTile, class A, class B>
concept MultiplyingStep = requires(K step, typename K::Product mma, SchedulerTile tile,
                                   const typename A::Stage a, const typename B::Stage b) {
  K(mma, tile);
  K::a_block(tile.k_step(0));  // What the loaders get.
  K::b_block(tile.k_step(0));
  step.prepare();  // While the stage lands.
  step.multiply(a, b, /*step=*/0, /*valid depth=*/0, /*valid columns=*/0);
  step.finish();  // Returns the accumulators.
  // Each warp is done with a stage after the next `prepare`. Otherwise each warpgroup is, after the
  // next `multiply`.
  bool{K::releases_early};
  bool{K::finishes_stages};  // Or each warpgroup is done with one when its own `multiply` returns.
  bool{K::reads_stage_before};  // In `multiply`, as well as its own.
  int{K::unrolled_steps};       // On Hopper.
};

/// Turns one warp's accumulators into stored values, for one tile after another.
template <class E, class S, class K>
concept TileEpilogue = requires(E epilogue, EpilogueParams params, S scheduler, Tile tile, K step,
                                typename K::Product mma, typename E::Staging staging) {
  E(params, scheduler, mma, staging);
  epilogue.start(tile);
  epilogue.overlap(/*last_step=*/true);  // In each K step on Hopper.
  epilogue.add(step.finish());           // While the ring still holds the tile's stages.
  epilogue.store(tile, step.finish());
  epilogue.close();
  int{E::Addend::stages};  // See AddendDefaults.
};

template <class T>
WOOTZ_DEVICE T&& any_of_type();

template <class S>
using TileOf = decltype(any_of_type<S>().tile(0));

template <class Config, class S = typename Config::Scheduler, class A = typename Config::LoaderA,
          class B = typename Config::LoaderB, class K = typename Config::KStep,
          class E = typename Config::Epilogue>
concept HopperParts = TileScheduler<S> && HopperLoader<A, TileOf<S>> &&
    HopperLoader<B, TileOf<S>> && MultiplyingStep<K, TileOf<S>, A, B> && TileEpilogue<E, S, K>;

template <class Config, class S = typename Config::Scheduler, class A = typename Config::LoaderA,
          class B = typename Config::LoaderB, class K = typename Config::KStep,
          class E = typename Config::Epilogue>
concept PortableParts = TileScheduler<S> && PortableLoader<A, TileOf<S>> &&
    PortableLoader<B, TileOf<S>> && MultiplyingStep<K, TileOf<S>, A, B> && TileEpilogue<E, S, K>;

struct StepDefaults {
  static constexpr bool releases_early = false;
  static constexpr bool finishes_stages = false;
  static constexpr bool reads_stage_before = false;
  static constexpr int unrolled_steps = 1;

  WOOTZ_DEVICE static int a_block(int step) { return step; }
  WOOTZ_DEVICE static int b_block(int step) { return step; }
  WOOTZ_DEVICE void prepare() {}
};

}  // namespace wootz::kernels
