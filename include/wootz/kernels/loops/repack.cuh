#pragma once

#include "wootz/kernels/loops/params.h"
#include "wootz/kernels/loops/split_float.cuh"
#include "wootz/ptx/grid.cuh"
#include "wootz/tile/block_loader.cuh"

namespace wootz::kernels {

/// Which way the source of a repacking is best read.
enum class RepackOrder { contiguous_rows, strided_rows, columns };

/// Copies an operand into aligned rows, for a product so large that this costs less than a slower
/// loader. `Config` has the `Source` and `Element` types and the `order`. With `splits_floats`,
/// each 64 columns are written as three blocks of FloatPieces.
template <class Config>
class Repack {
  using Source = typename Config::Source;
  using Element = typename Config::Element;
  using Block = tile::SharedTile<Element, repack_tile_rows, repack_tile_columns>;
  using Loader = tile::BlockLoader<Block, repack_threads, Source>;

 public:
  using Params = RepackParams;
  static constexpr int threads = repack_threads;

  struct Shared {
    Block block;
    typename Loader::Overhang overhang;
  };

  WOOTZ_DEVICE static void run(const Params& params) {
    Shared& shared = tile::dynamic_shared<Shared>();
    const Tile tile = params.scheduler.tile(blockIdx.x);
    const int rows = valid_count(params.from.extent, tile.row, Block::rows);
    ptx::wait_for_prior_grids();
    load(shared, params.from, tile, rows);
    __syncthreads();

    constexpr int unit = Config::splits_floats ? 8 : Block::vector;
    constexpr int row_threads = Block::columns / unit;
    const int column = threadIdx.x % row_threads * unit;
    if ((tile.column + column) * (Config::splits_floats ? 3 : 1) >= params.to.row_stride) return;
#pragma unroll 4
    for (int row = threadIdx.x / row_threads; row < rows; row += threads / row_threads) {
      const auto vector = [&](int offset) {
        return tile::Vector<Element>::load(&shared.block(row, column + offset));
      };
      if constexpr (Config::splits_floats) {
        const tile::Vector<float> halves[] = {vector(0), vector(4)};
        store_pieces([&](int i) { return halves[i / 4].values[i % 4]; },
                     params.to.at<bfloat16>(tile.batch.out, tile.row + row, 0),
                     tile.column + column);
      } else {
        vector(0).store_global(
            params.to.at<Element>(tile.batch.out, tile.row + row, tile.column + column));
      }
    }
  }

 private:
  WOOTZ_DEVICE static void load(Shared& shared, const StridedOperand& from, const Tile& tile,
                                int rows) {
    const int columns = valid_count(from.depth, tile.column, Block::columns);
    const StridedArray& array = from.array;
    const Source* origin = array.at<Source>(tile.batch.a, tile.row, tile.column);
    if constexpr (Config::order == RepackOrder::columns) {
      const Loader loader({origin, array.column_stride, 0, array.row_stride});
      loader.load_transposed(shared.block, columns, rows);
    } else if constexpr (Config::order == RepackOrder::strided_rows) {
      const Loader loader({origin, array.row_stride, 0, array.column_stride});
      loader.load_elements(shared.block, rows, columns);
    } else {
      const Loader loader({origin, array.row_stride, 0});
      loader.load_unaligned(shared.block, shared.overhang, rows, columns);
      ptx::commit_copies();
      ptx::wait_copies<0>();
      if (!from.aligned) loader.realign(shared.block, shared.overhang);
    }
  }
};

}  // namespace wootz::kernels
