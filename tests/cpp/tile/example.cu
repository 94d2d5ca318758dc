#include "wootz/tile/block_loader.cuh"
#include "wootz/tile/block_mma.cuh"
#include "wootz/tile/pipeline.cuh"
#include "wootz/tile/warp_store.cuh"

using namespace wootz;
using namespace wootz::tile;

struct Params {
  const bfloat16* x;        // rows x depth
  const bfloat16* weights;  // 64 x depth
  bfloat16* out;            // rows x 64
  int rows;
  int depth;  // A positive multiple of 8, so that rows are aligned to 16 bytes.
};

using Tile = OperandTile<bfloat16, 64, Major::k>;
using MMA = BlockMMA<Tile, Tile, 4, 1>;  // Each of four warps has 16 whole rows.
using Piece = SharedTile<bfloat16, 16, 64>;

struct Shared {
  Tile x[2];
  Tile weights[2];
  Piece pieces[MMA::warps];
};

// out = softmax(x @ weights^T). Launch 128 threads and sizeof(Shared) bytes for each 64 rows.
extern "C" __global__ void route(const Params p) {
  Shared& shared = dynamic_shared<Shared>();
  const int warp = ptx::warp_index();
  const int64 top = int64{blockIdx.x} * 64;
  BlockLoader<Tile, 128> x({p.x + top * p.depth, p.depth, Tile::depth});
  BlockLoader<Tile, 128> weights({p.weights, p.depth, Tile::depth});
  const MMA product(warp);
  MMA::Sums sums;
  sums.fill(0.0F);

  run_copy_pipeline<2>(
      ceil_div(p.depth, Tile::depth),
      [&](int step, int stage) {
        const int depth = valid_count(p.depth, step * Tile::depth, Tile::depth);
        x.load_checked(shared.x[stage], valid_count(p.rows, top, 64), depth);
        weights.load_checked(shared.weights[stage], 64, depth);
        x.next();
        weights.next();
      },
      [](int, int) {},
      [&](int, int stage) {
        product.multiply(sums, shared.x[stage], shared.weights[stage], true);
      });

  const auto largest = sums.row_reduce([](float a, float b) { return fmaxf(a, b); });
  sums.row_apply(largest, [](float value, float most) { return expf(value - most); });
  const auto totals = sums.row_reduce([](float a, float b) { return a + b; });
  sums.row_apply(totals, [](float value, float total) { return value / total; });

  sums.cast<bfloat16>().store(shared.pieces[warp]);
  __syncwarp();
  const int64 row = top + product.row();
  const WarpStore<Piece> store(p.out + row * 64, 64, valid_count(p.rows, row, 16));
  store.aligned(shared.pieces[warp], 64);
}
