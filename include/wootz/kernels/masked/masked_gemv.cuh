#pragma once

#include "wootz/kernels/masked/mask_values.cuh"
#include "wootz/tile/mma_tile.cuh"
#include "wootz/tile/pipeline.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

/// A block-masked product with few rows, at the speed of reading B's kept blocks. A tile and a K
/// step each lie in one block of the masks, so a step is kept or dropped whole. A block lists its
/// tile's kept steps, its warps each load and multiply their own, and then it adds up their sums.
///
/// `Config` names the loaders and the `MMA` of one warp, the `Out` type, `warps` and `stages`.
template <class Config>
class MaskedGemv {
  using LoaderA = typename Config::LoaderA;
  using LoaderB = typename Config::LoaderB;
  using MMA = typename Config::MMA;
  using Accumulators = typename MMA::Accumulators;
  static constexpr int warps = Config::warps;
  static constexpr int depth = LoaderB::Stage::depth;

  /// Of one warp.
  struct Stage {
    typename LoaderA::Stage a;
    typename LoaderB::Stage b;
  };

  struct List {
    float factors[most_gemv_steps];
    uint16 steps[most_gemv_steps];
  };
  static_assert(most_gemv_steps <= 32 * 32);

 public:
  using Params = MaskedGemvParams;
  static constexpr int threads = 32 * warps;

  struct Shared {
    union {
      Stage ring[Config::stages][warps];
      tile::SharedTile<float, Accumulators::rows, Accumulators::columns> accumulators[warps];
      uint32 kept_bits[most_gemv_steps / 32];
    };
    typename LoaderA::Overhang a_overhang[Config::stages][warps];
    typename LoaderB::Overhang b_overhang[Config::stages][warps];
    List list;
  };

  WOOTZ_DEVICE static void run(const Params& params) {
    Shared& shared = tile::dynamic_shared<Shared>();
    const int warp = ptx::warp_index();
    const Tile tile = params.scheduler.tile(blockIdx.x);
    const BatchPosition masks = params.mask_batch.locate(tile.matrix);
    const LoaderA a(params.a, tile);
    const LoaderB b(params.b, tile);
    const MMA mma(0);
    ptx::wait_for_prior_grids();

    const uint64 out_bits = read_bits(params.out_mask, masks.out, tile.column >> params.block_bits,
                                      tile.row >> params.block_bits);
    const int listed = list_steps(params, tile, masks, shared);
    const float out_factor = factor_of(params.out_mask, out_bits);
    const int count = out_factor != 0.0F ? listed : 0;
    const auto is_mine = [&](int round) { return round * warps + warp < count; };

    Accumulators accumulators;
    accumulators.fill(0.0F);
    tile::run_copy_pipeline<Config::stages>(
        ceil_div(count, warps),
        [&](int round, int stage) {
          if (!is_mine(round)) return;
          Stage& mine = shared.ring[stage][warp];
          const int k = tile.k_step(shared.list.steps[round * warps + warp]);
          b.load(mine.b, shared.b_overhang[stage][warp], k);
          a.load(mine.a, shared.a_overhang[stage][warp], k);
        },
        [&](int round, int stage) {
          if (!is_mine(round)) return;
          Stage& mine = shared.ring[stage][warp];
          a.landed(mine.a, shared.a_overhang[stage][warp]);
          b.landed(mine.b, shared.b_overhang[stage][warp]);
        },
        [&](int round, int stage) {
          if (!is_mine(round)) return;
          Stage& mine = shared.ring[stage][warp];
          const float factor = shared.list.factors[round * warps + warp];
          Accumulators product;
          mma.multiply(product, mine.a, mine.b, false);
          Accumulators::for_each_block([&](int i, int j) {
            accumulators.pairs[i][j].x =
                fmaf(factor, product.pairs[i][j].x, accumulators.pairs[i][j].x);
            accumulators.pairs[i][j].y =
                fmaf(factor, product.pairs[i][j].y, accumulators.pairs[i][j].y);
          });
        });
    __syncthreads();
    accumulators.store(shared.accumulators[warp]);
    __syncthreads();
    store(params.output, tile, shared, out_factor);
  }

 private:
  /// Returns how many are kept.
  WOOTZ_DEVICE static int list_steps(const Params& params, const Tile& tile,
                                     const BatchPosition& masks, Shared& shared) {
    constexpr int each = most_gemv_steps / threads;
    uint64 a_bits[each];
    uint64 b_bits[each];
#pragma unroll
    for (int i = 0; i < each; ++i) {
      const int step = min(i * threads + static_cast<int>(threadIdx.x), tile.steps - 1);
      const int64 k = int64{tile.k_step(step)} * depth >> params.block_bits;
      a_bits[i] = read_bits(params.a_mask, masks.a, tile.row >> params.block_bits, k);
      b_bits[i] = read_bits(params.b_mask, masks.b, tile.column >> params.block_bits, k);
    }
    float factors[each];
#pragma unroll
    for (int i = 0; i < each; ++i) {
      const int step = i * threads + threadIdx.x;
      const float a = factor_of(params.a_mask, a_bits[i]);
      const float b = factor_of(params.b_mask, b_bits[i]);
      factors[i] = a * b;
      const uint32 kept = __ballot_sync(~0U, step < tile.steps && a != 0.0F && b != 0.0F);
      if (ptx::lane_index() == 0) shared.kept_bits[step / 32] = kept;
    }
    __syncthreads();
    const int lane = ptx::lane_index();
    const int in_word = lane < most_gemv_steps / 32 ? __popc(shared.kept_bits[lane]) : 0;
#pragma unroll
    for (int i = 0; i < each; ++i) {
      const int step = i * threads + threadIdx.x;
      const uint32 up_to_mine = shared.kept_bits[step / 32] << (31 - lane);
      const int before = __reduce_add_sync(~0U, lane < step / 32 ? in_word : 0);
      if (up_to_mine >> 31 == 0) continue;
      const int place = before + __popc(up_to_mine) - 1;
      shared.list.steps[place] = step;
      shared.list.factors[place] = factors[i];
    }
    __syncthreads();
    return __reduce_add_sync(~0U, in_word);
  }

  WOOTZ_DEVICE static void store(const OutputParams& output, const Tile& tile, const Shared& shared,
                                 float factor) {
    using Out = typename Config::Out;
    const int column = threadIdx.x % Accumulators::columns;
    if (tile.column + column >= output.columns) return;
    const int rows = valid_count(output.rows, tile.row, Accumulators::rows);
#pragma unroll 1
    for (int row = threadIdx.x / Accumulators::columns; row < rows;
         row += threads / Accumulators::columns) {
      float sum = 0.0F;
#pragma unroll
      for (int warp = 0; warp < warps; ++warp) sum += shared.accumulators[warp](row, column);
      sum *= factor;
      if (output.parts.data != nullptr) {
        *output.parts.at<float>(tile.part, tile.row + row, tile.column + column) = sum;
      } else {
        *output.out.at<Out>(tile.batch.out, tile.row + row, tile.column + column) =
            ptx::round_to<Out>(sum);
      }
    }
  }
};

}  // namespace wootz::kernels
