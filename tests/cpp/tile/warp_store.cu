#include "tile/scaffold.cuh"
#include "wootz/tile/warp_store.cuh"

/// The second warp stores, so that lanes differ from thread indices.
template <class T, int Rows, int Columns>
WOOTZ_DEVICE void store(const Arguments& arguments) {
  using Tile = SharedTile<T, Rows, Columns>;
  Tile& tile = poisoned_shared<Tile>();
  read_shared(tile, arguments.a);
  if (ptx::warp_index() != 1) return;
  const Strided& out = arguments.out;
  const WarpStore<Tile> to(static_cast<T*>(out.data), out.row_stride, arguments.rows);
  if (arguments.method == Method::aligned) {
    to.aligned(tile, arguments.columns);
  } else if (arguments.method == Method::unaligned) {
    to.unaligned(tile);
  } else {
    to.elements(tile, arguments.columns, out.column_stride);
  }
}

KERNEL(store, bfloat16, 16, 64)
KERNEL(store, bfloat16, 16, 16)
KERNEL(store, float16, 16, 32)
KERNEL(store, float16, 32, 8)
KERNEL(store, float, 16, 32)
KERNEL(store, float, 16, 16)
KERNEL(store, float, 16, 8)
