#include "cpu/shared_tiles.h"

#include "cpu/threads.h"

namespace wootz::detail::cpu {
namespace {

/// Whether half of that work pays for waking a thread, and for packing one operand twice.
bool is_worth_halving(Index m, Index n, Index words) {
  constexpr Index least_side = 128;
  constexpr double least_multiply_adds = 1 << 22;
  return std::max(m, n) >= least_side && 1.0 * m * n * words >= least_multiply_adds;
}

/// What is left of a tile.
struct Piece {
  Tile tile;
  /// They stay in the workspace where the tile began. Tiles are cut only when no task is left, so
  /// its owner does not use them again.
  Accumulators accumulators;
  Index first_k = 0;

  /// Cuts the longer side between register tiles, and returns the second half.
  Piece halve(const Kernels& kernels) {
    const Index row = tile.m > tile.n ? round_up(tile.m / 2, kernels.tile_rows) : 0;
    const Index column = row == 0 ? round_up(tile.n / 2, kernels.tile_columns) : 0;
    const Tile second{.m = tile.m - row,
                      .n = tile.n - column,
                      .k = tile.k,
                      .a = tile.a.at(row, 0),
                      .b = tile.b.at(0, column),
                      .epilogue = tile.epilogue.at(row, column)};
    (row > 0 ? tile.m : tile.n) = row + column;
    return {second, accumulators.at(row, column), first_k};
  }
};

class Sharing {
 public:
  Sharing(const Plan& plan, float* workspaces) : plan_(plan), workspaces_(workspaces) {}

  void start(const Tile& tile, int worker) {
    multiply({tile, plan_.workspace.at(workspaces_, worker).accumulators}, worker);
  }

  void offer_help() { ++idle_workers_; }

 private:
  void multiply(Piece piece, int worker) {
    Workspace space = plan_.workspace.at(workspaces_, worker);
    space.accumulators = piece.accumulators;
    const Index depth = plan_.kernels->word_depth;
    const Tile& tile = piece.tile;
    // The accumulators of a tile of one block have no place of their own.
    const bool has_blocks = tile.k > space.block_words * depth;
    for (; piece.first_k < tile.k; piece.first_k = space.end_k) {
      while (has_blocks && is_worth_halving(tile.m, tile.n, (tile.k - piece.first_k) / depth) &&
             claim_idle_worker()) {
        hand_over(piece.halve(*plan_.kernels));
      }
      space.first_k = piece.first_k;
      space.end_k = piece.first_k + space.block_words * depth;
      plan_.main_loop(tile, space);
    }
  }

  bool claim_idle_worker() {
    int idle = idle_workers_;
    return idle > 0 && idle_workers_.compare_exchange_strong(idle, idle - 1);
  }

  /// Threads that wait at the end of a parallel region take its OpenMP tasks.
  void hand_over(Piece piece) {
#pragma omp task firstprivate(piece)
    {
      multiply(piece, omp_get_thread_num());
      offer_help();
    }
  }

  const Plan& plan_;
  float* workspaces_;
  std::atomic<int> idle_workers_ = 0;
};

}  // namespace

bool may_share_tiles(const Plan& plan) {
  const Index words = ceil_div(plan.tile.k, plan.kernels->word_depth);
  // Any thread of the team may take a half, and needs a workspace for it.
  return plan.workers > 1 && plan.workers >= thread_count() &&
         plan.main_loop == plan.kernels->packed_loop && words > plan.workspace.block_words &&
         is_worth_halving(plan.tile.m, plan.tile.n, words);
}

void multiply_shared_tiles(const TiledProduct& product, const Plan& plan, float* partial,
                           float* workspaces) {
  Sharing sharing(plan, workspaces);
  parallel_for(
      product.tasks(), plan.workers, 1,
      [&](Index task, int worker) { sharing.start(product.plain_tile(task, partial), worker); },
      [&] { sharing.offer_help(); });
}

}  // namespace wootz::detail::cpu
