#include "tile/scaffold.cuh"
#include "wootz/tile/block_loader.cuh"
#include "wootz/tile/pipeline.cuh"

/// Adds each matrix's index to it. The row `b` records the steps that were loaded, in order.
template <int Stages, int Rows, int Columns, int Threads>
WOOTZ_DEVICE void stream(const Arguments& arguments) {
  using Tile = SharedTile<float, Rows, Columns>;
  auto& stages = poisoned_shared<Tile[Stages]>();
  const Strided& a = arguments.a;
  BlockLoader<Tile, Threads> loader(
      {static_cast<const float*>(a.data), a.row_stride, a.matrix_stride});
  int loads = 0;
  // A different warp lags in each step, so that a missing or misplaced barrier shows.
  const auto lag = [](int step) {
    if (threadIdx.x / 32 == step % (Threads / 32)) __nanosleep(20000);
  };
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
