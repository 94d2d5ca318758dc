#pragma once

#include "wootz/kernels/loops/fusion.cuh"
#include "wootz/kernels/matmul/word_loader.cuh"
#include "wootz/ptx/grid.cuh"
#include "wootz/tile/pipeline.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

/// A float32 product by plain multiply-adds, for a K so short that loading and storing are much of
/// the work. It copies words, so strides and addresses hardly matter, and accumulators go straight
/// from registers to memory, where neighbouring threads write neighbouring elements.
///
/// `Config` names the `Fused` epilogue, and a thread's `rows` and `columns`. The tile's shape is a
/// run-time argument.
template <class Config>
class OuterProducts {
  using Fused = typename Config::Fused;
  static constexpr int rows = Config::rows;
  static constexpr int columns = Config::columns;
  using Accumulators = float[rows][columns];

 public:
  using Params = OuterParams;
  static constexpr int threads = outer_threads;

  /// A stage has a line of A and then of B for each step of K. Their lengths depend on the launch.
  struct Shared {
    float4 stages[1];
  };

  WOOTZ_DEVICE static void run(const Params& params) {
    float* stages = reinterpret_cast<float*>(&tile::dynamic_shared<Shared>());
    const Tile tile = params.scheduler.tile(blockIdx.x);
    const int lanes = 1 << params.lane_bits;
    const int groups = threads >> params.lane_bits;
    const int pitch = outer_pitch(rows * groups, columns * lanes);
    // A thread's rows come in fours.
    const int row = 4 * (threadIdx.x >> params.lane_bits);
    const int column = threadIdx.x & (lanes - 1);
    const int depth = static_cast<int>(params.a.depth);
    const auto depth_of = [&](int step) { return min(depth - step * outer_depth, outer_depth); };
    const WordLoader a(params.a, tile.batch.a, tile.row, rows * groups, pitch);
    const WordLoader b(params.b, tile.batch.b, tile.column, columns * lanes, pitch);
    ptx::wait_for_prior_grids();

    Accumulators accumulators = {};
    tile::run_copy_pipeline<outer_stages>(
        tile.steps,
        [&](int step, int stage) {
          float* to = stages + stage * outer_depth * pitch;
          a.load(to, step, depth_of(step));
          b.load(to + rows * groups, step, depth_of(step));
        },
        [](int /*step*/, int /*stage*/) {},
        [&](int step, int stage) {
          int line = stage * outer_depth * pitch;
#pragma unroll 1
          for (int left = depth_of(step); left > 0; --left, line += pitch) {
            add_product(accumulators, stages + (line + row), 4 * groups,
                        stages + (line + rows * groups + column), lanes);
          }
        });
    store(params.output, accumulators, tile.batch, tile.row + row, 4 * groups, tile.column + column,
          lanes);
  }

 private:
  WOOTZ_DEVICE static void add_product(Accumulators& accumulators, const float* a, int a_pitch,
                                       const float* b, int b_pitch) {
#pragma unroll
    for (int i = 0; i < rows; i += 4) {
      const auto four = tile::Vector<float>::load(a + i / 4 * a_pitch);
#pragma unroll
      for (int index = 0; index < 4 * columns; ++index) {
        float& sum = accumulators[i + index % 4][index / 4];
        sum = fmaf(four.values[index % 4], b[index / 4 * b_pitch], sum);
      }
    }
  }

  WOOTZ_DEVICE static void store(const OutputParams& output, const Accumulators& accumulators,
                                 const BatchPosition& batch, int64 row, int row_pitch, int64 column,
                                 int column_pitch) {
    using Out = typename Fused::Out;
    int valid_rows = valid_count(output.rows, row, rows / 4 * row_pitch);
    int valid_columns = valid_count(output.columns, column, columns * column_pitch);
    ptx::pin_register(valid_rows);
    ptx::pin_register(valid_columns);
    Out* first = output.out.at<Out>(batch.out, row, column);
#pragma unroll
    for (int i = 0; i < rows; ++i) {
      const int down = i / 4 * row_pitch + i % 4;
      if (down >= valid_rows) break;
      Out* to = first + down * output.out.row_stride;
#pragma unroll
      for (int j = 0; j < columns; ++j, to += column_pitch * output.out.column_stride) {
        if (j * column_pitch >= valid_columns) continue;
        float c = 0.0F;
        if constexpr (Fused::has_c) {
          c = ptx::to_float(
              *output.c.at<typename Fused::C>(batch.c, row + down, column + j * column_pitch));
        }
        *to = ptx::round_to<Out>(Fused::finish(Fused::add(accumulators[i][j], c, output)));
      }
    }
  }
};

}  // namespace wootz::kernels
