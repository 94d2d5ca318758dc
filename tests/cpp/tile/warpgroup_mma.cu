#include "tile/scaffold.cuh"
#include "wootz/ptx/tma.cuh"
#include "wootz/tile/pipeline.cuh"
#include "wootz/tile/warpgroup_mma.cuh"

/// The grid is one cluster. Each block has its own rows of A, and the first sends B to all.
template <class TileA, class TileB, int Warpgroups, int Producers>
class RingProduct {
  static constexpr int stages = 3;
  using MMA = WarpgroupMMA<TileA, TileB, Warpgroups>;
  using Position = BarrierRing<stages>::Position;
  static_assert(Producers <= 2);

  struct Shared {
    TileA a[stages];
    TileB b[stages];
    BarrierRing<stages> ring;
  };

 public:
  WOOTZ_DEVICE static void run(const Arguments& arguments) {
    Shared& shared = dynamic_shared<Shared>();
    const int warp = ptx::warp_index();
    if (threadIdx.x == 0) {
      shared.ring.init(MMA::warps * gridDim.x);
      ptx::fence_barrier_init();
    }
    __syncthreads();
    if (gridDim.x > 1) ptx::sync_cluster();
    if (warp < MMA::warps) {
      consume(arguments, shared, warp);
    } else if (ptx::elect_one()) {
      produce(arguments, shared, warp - MMA::warps);
    }
  }

 private:
  template <class Tile>
  WOOTZ_DEVICE static ptx::BoxOrigin box(int mn, int step, int panel) {
    const int k = step * Tile::depth;
    return {(Tile::k_major ? k : mn) + panel * Tile::panel_columns, Tile::k_major ? mn : k, 0};
  }

  WOOTZ_DEVICE static void produce(const Arguments& arguments, Shared& shared, int producer) {
    Position at;
    if (producer == 1) at.advance();
    for (int step = producer; step < arguments.steps; step += at.advance_among<Producers>()) {
      ptx::Barrier& landed = shared.ring.acquire(at, sizeof(TileA) + sizeof(TileB));
      for (int panel = 0; panel < TileA::panels; ++panel) {
        ptx::load_box(shared.a[at.stage].panel[panel], arguments.a_map,
                      box<TileA>(blockIdx.x * TileA::extent, step, panel), landed);
      }
      for (int panel = 0; panel < TileB::panels; ++panel) {
        void* to = shared.b[at.stage].panel[panel];
        const ptx::BoxOrigin origin = box<TileB>(0, step, panel);
        if (gridDim.x == 1) {
          ptx::load_box(to, arguments.b_map, origin, landed);
        } else if (blockIdx.x == 0) {
          ptx::multicast_box(to, arguments.b_map, origin, landed, (1 << gridDim.x) - 1);
        }
      }
    }
    shared.ring.template wait_all_released<Producers>(at);
  }

  /// Skips to a step, where producers advance, so that the two ways must agree.
  WOOTZ_DEVICE static Position position_of(int step) {
    Position at;
    at.skip(step / 2);
    at.skip(step - step / 2);
    return at;
  }

  WOOTZ_DEVICE static void consume(const Arguments& arguments, Shared& shared, int warp) {
    const auto release = [&](int step) {
      const uint32 block = ptx::lane_index();
      if (block < gridDim.x) shared.ring.release(position_of(step).stage, block);
      __syncwarp();
    };
    const MMA product(warp);
    typename MMA::Sums sums;
    sums.fill(__uint_as_float(~0U));  // The first step must replace these NaNs.
    // If the loop might not run, the fill would come next to a wait, and ptxas would serialise.
    __builtin_assume(arguments.steps > 0);
#pragma unroll 1
    for (int step = 0; step < arguments.steps; ++step) {
      const Position at = position_of(step);
      shared.ring.wait_full(at);
      // The last block lags, so that a stage that is refilled too early shows.
      if (blockIdx.x == gridDim.x - 1) __nanosleep(5000);
      __syncwarp();
      product.multiply(sums, shared.a[at.stage], shared.b[at.stage], step > 0);
      product.template wait<1>(sums);
      if (step > 0) release(step - 1);
    }
    product.template wait<0>(sums);
    release(arguments.steps - 1);
    write_registers(sums, arguments.out, blockIdx.x, product.row(), product.column(),
                    MMA::strip_pitch);
  }
};

template <class T, int M, int N, int Warpgroups, Major OrderA, Major OrderB, int Producers>
WOOTZ_DEVICE void multiply(const Arguments& arguments) {
  if constexpr (ptx::is_hopper) {
    RingProduct<OperandTile<T, M, OrderA>, OperandTile<T, N, OrderB>, Warpgroups, Producers>::run(
        arguments);
  }
}

KERNEL(multiply, bfloat16, 128, 256, 2, Major::k, Major::k, 1)
KERNEL(multiply, bfloat16, 128, 192, 2, Major::mn, Major::mn, 1)
KERNEL(multiply, bfloat16, 128, 32, 1, Major::k, Major::k, 2)
KERNEL(multiply, float16, 64, 128, 1, Major::k, Major::mn, 2)
KERNEL(multiply, float16, 128, 16, 1, Major::mn, Major::k, 1)
KERNEL(multiply, float8_e4m3fn, 128, 128, 2, Major::k, Major::k, 1)
KERNEL(multiply, float, 128, 64, 2, Major::k, Major::k, 1)
