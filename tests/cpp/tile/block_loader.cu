#include "tile/scaffold.cuh"
#include "wootz/tile/block_loader.cuh"

/// A loader for matrix `steps` of the stack `a`.
template <class Tile, int Threads, class Source>
WOOTZ_DEVICE BlockLoader<Tile, Threads, Source> advanced_loader(const Arguments& arguments) {
  const Strided& a = arguments.a;
  BlockLoader<Tile, Threads, Source> loader(
      {static_cast<const Source*>(a.data), a.row_stride, a.matrix_stride, a.column_stride});
  loader.next();
  loader.next(arguments.steps - 1);
  return loader;
}

template <class T, int Rows, int Columns, int Threads>
WOOTZ_DEVICE void asynchronous(const Arguments& arguments) {
  using Tile = SharedTile<T, Rows, Columns>;
  struct Shared {
    Tile tile;
    typename BlockLoader<Tile, Threads>::Overhang overhang;
  };
  Shared& shared = poisoned_shared<Shared>();
  const auto loader = advanced_loader<Tile, Threads, T>(arguments);
  if (arguments.method == Method::aligned) {
    loader.load_unchecked(shared.tile);
  } else if (arguments.method == Method::unaligned) {
    loader.load_unaligned(shared.tile, shared.overhang, arguments.rows, arguments.columns);
  } else if (arguments.method == Method::vectors) {
    loader.load_vectors(shared.tile, arguments.rows, arguments.columns);
  } else if (arguments.method == Method::words) {
    loader.load_words(shared.tile, arguments.rows, arguments.columns);
  } else {
    loader.load_checked(shared.tile, arguments.rows, arguments.columns);
  }
  ptx::commit_copies();
  ptx::wait_copies<0>();
  if (arguments.method == Method::unaligned) loader.realign(shared.tile, shared.overhang);
  if (arguments.method == Method::apply) {
    loader.apply(shared.tile,
                 [](float x, int row, int column) { return x + position_term(row, column); });
  }
  __syncthreads();
  write_shared(shared.tile, arguments.out);
}

KERNEL(asynchronous, bfloat16, 64, 64, 128)
KERNEL(asynchronous, float16, 32, 128, 128)
KERNEL(asynchronous, float16, 64, 16, 32)
KERNEL(asynchronous, float, 64, 32, 256)
KERNEL(asynchronous, float, 32, 128, 128)
// Some threads have no row in the last pass.
KERNEL(asynchronous, bfloat16, 16, 64, 256)
KERNEL(asynchronous, bfloat16, 24, 32, 64)

template <class T, int Rows, int Columns, int Threads, class Source>
WOOTZ_DEVICE void through_registers(const Arguments& arguments) {
  using Tile = SharedTile<T, Rows, Columns>;
  Tile& tile = poisoned_shared<Tile>();
  const auto loader = advanced_loader<Tile, Threads, Source>(arguments);
  if (arguments.method == Method::transposed) {
    loader.load_transposed(tile, arguments.rows, arguments.columns);
  } else {
    loader.load_elements(tile, arguments.rows, arguments.columns);
  }
  __syncthreads();
  write_shared(tile, arguments.out);
}

KERNEL(through_registers, bfloat16, 64, 64, 128, bfloat16)
KERNEL(through_registers, bfloat16, 16, 32, 64, float16)
KERNEL(through_registers, float16, 32, 128, 128, float)
KERNEL(through_registers, float, 32, 128, 128, bfloat16)
KERNEL(through_registers, float, 64, 32, 256, float)
