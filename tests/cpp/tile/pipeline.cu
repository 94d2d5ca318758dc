#include "tile/scaffold.cuh"
#include "wootz/tile/block_loader.cuh"
#include "wootz/tile/pipeline.cuh"

/// A different warp lags in each step, so that a missing or misplaced barrier shows.
WOOTZ_DEVICE void lag(int step) {
  if (threadIdx.x / 32 == step % (blockDim.x / 32)) __nanosleep(20000);
}

/// Adds each matrix's index to it. The row `b` records the steps that were loaded, in order.
template <int Stages, int Rows, int Columns, int Threads>
WOOTZ_DEVICE void stream(const Arguments& arguments) {
  using Tile = SharedTile<float, Rows, Columns>;
  auto& stages = poisoned_shared<Tile[Stages]>();
  const Strided& a = arguments.a;
  BlockLoader<Tile, Threads> loader(
      {static_cast<const float*>(a.data), a.row_stride, a.matrix_stride});
  int loads = 0;
  run_copy_pipeline<Stages>(
      arguments.steps,
      [&](int step, int stage) {
        loader.load_unchecked(stages[stage]);
        loader.next();
        if (threadIdx.x == 0) element<float>(arguments.b, 0, 0, loads++) = step;
      },
      [&](int step, int stage) {
        lag(step + 2);
        loader.apply(stages[stage], [step](float x, int, int) { return x + step; });
      },
      [&](int step, int stage) {
        lag(step);
        write_shared(stages[stage], arguments.out, step);
      });
}

KERNEL(stream, 2, 16, 32, 128)
KERNEL(stream, 3, 32, 32, 128)
KERNEL(stream, 5, 32, 64, 256)

/// Copies the matrices, through a CopyRing or else with the first `rows` of them steady.
template <int Stages, bool Ring>
WOOTZ_DEVICE void copy(const Arguments& arguments) {
  using Tile = SharedTile<float, 16, 32>;
  auto& stages = poisoned_shared<Tile[Stages]>();
  const Strided& a = arguments.a;
  BlockLoader<Tile, 128> loader({static_cast<const float*>(a.data), a.row_stride, a.matrix_stride});
  int loads = 0;
  const auto load = [&](int stage) {
    if (loads++ < arguments.steps) loader.load_unchecked(stages[stage]);
    loader.next();
  };
  const auto use = [&](int step, int stage) {
    lag(step);
    write_shared(stages[stage], arguments.out, step);
  };
  if constexpr (Ring) {
    CopyRing<Stages> ring(load);
    for (int step = 0; step < arguments.steps; ++step) use(step, ring.next(load));
  } else {
    run_copy_pipeline<Stages>(
        arguments.steps, [&](int, int stage) { load(stage); }, [](int, int) {}, use, arguments.rows,
        [&](int stage, int later_step, int later_stage) {
          load(later_stage);
          use(later_step + 1 - Stages, stage);
        });
  }
}

KERNEL(copy, 2, true)
KERNEL(copy, 4, true)
KERNEL(copy, 2, false)
KERNEL(copy, 3, false)
