#include "tile/scaffold.cuh"
#include "wootz/tile/block_mma.cuh"

template <class T, int M, int N, int K, int WarpRows, int WarpColumns, Major OrderA, Major OrderB,
          FloatProducts Products = FloatProducts::split>
WOOTZ_DEVICE void multiply(const Arguments& arguments) {
  using TileA = OperandTile<T, M, OrderA, K>;
  using TileB = OperandTile<T, N, OrderB, K>;
  using MMA = BlockMMA<TileA, TileB, WarpRows, WarpColumns, Products>;
  struct Shared {
    TileA a;
    TileB b;
  };
  Shared& shared = poisoned_shared<Shared>();
  const MMA product(ptx::warp_index());
  typename MMA::Sums sums;
  sums.fill(__uint_as_float(~0U));  // The first step must replace these NaNs.
#pragma unroll 1
  for (int step = 0; step < arguments.steps; ++step) {
    read_operand(shared.a, arguments.a, step);
    read_operand(shared.b, arguments.b, step);
    if (sizeof(T) != 2 || step != 1) {
      product.multiply(sums, shared.a, shared.b, step > 0);
    } else if constexpr (sizeof(T) == 2) {
      int calls = 0;
      product.multiply_around(sums, shared.a, shared.b,
                              [&](int slice) { calls += slice == calls; });
      if (calls != K / 16) __trap();
    }
    product.template wait<0>(sums);
    __syncthreads();
  }
  write_registers(sums, arguments.out, 0, product.row(), product.column(), MMA::strip_pitch);
}

KERNEL(multiply, bfloat16, 64, 128, 64, 2, 2, Major::k, Major::k)
KERNEL(multiply, bfloat16, 128, 64, 64, 4, 2, Major::mn, Major::mn)
KERNEL(multiply, float16, 64, 16, 64, 4, 1, Major::k, Major::mn)
KERNEL(multiply, float16, 32, 64, 64, 1, 2, Major::mn, Major::k)
KERNEL(multiply, float, 32, 32, 32, 2, 2, Major::k, Major::mn, FloatProducts::fma)
KERNEL(multiply, float, 64, 16, 32, 2, 1, Major::mn, Major::k, FloatProducts::fma)
KERNEL(multiply, float, 64, 32, 32, 2, 2, Major::k, Major::mn, FloatProducts::split)
KERNEL(multiply, float, 64, 16, 32, 4, 1, Major::mn, Major::k, FloatProducts::split)
KERNEL(multiply, float, 64, 64, 32, 2, 2, Major::k, Major::mn, FloatProducts::tf32)
KERNEL(multiply, float, 32, 64, 32, 1, 4, Major::mn, Major::k, FloatProducts::tf32)
KERNEL(multiply, float8_e4m3fn, 64, 64, 128, 2, 2, Major::k, Major::k)
KERNEL(multiply, float8_e4m3fn, 16, 64, 64, 1, 4, Major::k, Major::k, FloatProducts::widened)
// Tiles that are only 32 bytes deep.
KERNEL(multiply, bfloat16, 64, 64, 16, 2, 2, Major::k, Major::mn)
KERNEL(multiply, float, 64, 32, 8, 2, 2, Major::mn, Major::k, FloatProducts::split)
