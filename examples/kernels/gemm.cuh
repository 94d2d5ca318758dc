// out = a @ b^T in bfloat16, on Hopper. Launch a block of 384 threads on each multiprocessor.
#include "wootz/ptx/tma.cuh"
#include "wootz/tile/pipeline.cuh"
#include "wootz/tile/warpgroup_mma.cuh"

using namespace wootz;
using Map = const ptx::TensorMap&;
using TileA = tile::OperandTile<bfloat16, 128, tile::Major::k>;
using TileB = tile::OperandTile<bfloat16, 256, tile::Major::k>;
using MMA = tile::WarpgroupMMA<TileA, TileB, 2>;

struct Shared {
  TileA a[4];
  TileB b[4];
  tile::SharedTile<bfloat16, 16, 64> pieces[MMA::warps][2];
  tile::BarrierRing<4> ring;
};

template <class Visit>
WOOTZ_DEVICE void for_each_tile(int m, int n, int width, Visit visit) {
  const int down = ceil_div(m, 128), band = 16 * ceil_div(n, width);  // A band stays in L2.
  for (int i = blockIdx.x; i < down * band / 16; i += gridDim.x) {
    const int top = i / band * 16, height = min(16, down - top);
    visit((top + i % band % height) * 128, i % band / height * width);
  }
}

// Each tile gives `Width` columns. `finish(sums, column)` returns 64 of them, for a warp's rows.
template <int Width, class Finish>
WOOTZ_DEVICE void multiply(Map a, Map b, int m, int n, int k, Map out, Finish finish) {
  Shared& shared = tile::dynamic_shared<Shared>();
  const int warp = ptx::warp_index();
  if (threadIdx.x == 0) shared.ring.init(MMA::warps);
  ptx::fence_barrier_init();
  __syncthreads();
  tile::RingPosition<4> at;
  if (warp >= MMA::warps) {  // One thread of the last warpgroup loads.
    ptx::shrink_registers<40>();
    if (warp > MMA::warps || !ptx::elect_one()) return;
    return for_each_tile(m, n, Width, [&](int row, int column) {
      for (int depth = 0; depth < k; depth += 64, at.advance()) {
        ptx::Barrier& landed = shared.ring.acquire(at, sizeof(TileA) + sizeof(TileB));
        ptx::load_box(&shared.a[at.stage], a, {depth, row, 0}, landed);
        ptx::load_box(&shared.b[at.stage], b, {depth, column, 0}, landed);
      }
    });
  }
  ptx::grow_registers<232>();
  const MMA mma(warp);
  for_each_tile(m, n, Width, [&](int row, int column) {
    MMA::Sums sums;
    mma.reserve(sums);
    for (int depth = 0; depth < k; depth += 64, at.advance()) {
      shared.ring.wait_full(at);
      mma.multiply(sums, shared.a[at.stage], shared.b[at.stage], depth > 0);
      mma.wait<1>(sums);  // The product before this one is done, so its stage is free.
      if (depth > 0 && ptx::elect_one()) shared.ring.release((at.stage + 3) % 4);
    }
    mma.wait<0>(sums);
    if (ptx::elect_one()) shared.ring.release((at.stage + 3) % 4);
#pragma unroll
    for (int first = 0; first < Width; first += 64) {
      auto& piece = shared.pieces[warp][first / 64 % 2];
      ptx::wait_box_stores<1>();
      __syncwarp();
      finish(sums, first).template cast<bfloat16>().store(piece);
      ptx::fence_for_async_reads();
      __syncwarp();
      if (ptx::elect_one()) ptx::store_box(out, {column + first, row + mma.row(), 0}, &piece);
      ptx::commit_box_stores();
    }
  });
  ptx::wait_box_stores<0>();
}

WOOTZ_DEVICE void gemm(Map a, Map b, int m, int n, int k, Map out) {
  multiply<256>(a, b, m, n, k, out,
                [](MMA::Sums& sums, int column) { return sums.part<16, 64>(0, column); });
}
