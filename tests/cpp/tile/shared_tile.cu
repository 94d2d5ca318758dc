#include "tile/scaffold.cuh"

/// Writes the tile's memory as it lies.
template <class T, int Rows, int Columns>
WOOTZ_DEVICE void lay_out(const Arguments& arguments) {
  auto& tile = poisoned_shared<SharedTile<T, Rows, Columns>>();
  read_shared(tile, arguments.a);
  for_each_position(Rows, Columns, [&](int row, int column) {
    element<T>(arguments.out, 0, row, column) = reinterpret_cast<T*>(&tile)[row * Columns + column];
  });
}

KERNEL(lay_out, bfloat16, 64, 64)
KERNEL(lay_out, bfloat16, 24, 192)
KERNEL(lay_out, float16, 32, 32)
KERNEL(lay_out, float16, 32, 16)
KERNEL(lay_out, float16, 16, 8)
KERNEL(lay_out, float, 16, 128)
KERNEL(lay_out, float, 32, 16)

/// `rows` and `columns` mask the bits of each index that are passed as `down` and `right`.
template <class T, int Rows, int Columns>
WOOTZ_DEVICE void split_indices(const Arguments& arguments) {
  auto& tile = poisoned_shared<SharedTile<T, Rows, Columns>>();
  read_shared(tile, arguments.a);
  for_each_position(Rows, Columns, [&](int row, int column) {
    const int down = row & arguments.rows;
    const int right = column & arguments.columns;
    element<T>(arguments.out, 0, row, column) = tile(row - down, column - right, down, right);
  });
}

KERNEL(split_indices, bfloat16, 24, 192)
KERNEL(split_indices, float16, 32, 32)
KERNEL(split_indices, float16, 32, 16)
KERNEL(split_indices, float, 16, 128)
