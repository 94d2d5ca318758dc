#include "tile/scaffold.cuh"

/// Loads the part at (`rows`, `columns`) of an operand, once for each side.
template <class T, int Rows, int Columns, int Extent, Major Order>
WOOTZ_DEVICE void load(const Arguments& arguments) {
  auto& operand = poisoned_shared<OperandTile<T, Extent, Order>>();
  read_operand(operand, arguments.a, 0);
  MMATile<T, Rows, Columns> for_a;
  MMATile<T, Rows, Columns> for_b;
  for_a.template load<Side::a>(operand, arguments.rows, arguments.columns);
  for_b.template load<Side::b>(operand, arguments.rows, arguments.columns);
  write_registers(for_a, arguments.out, 0);
  write_registers(for_b, arguments.out, 1);
}

KERNEL(load, bfloat16, 32, 32, 64, Major::k)
KERNEL(load, bfloat16, 32, 32, 128, Major::mn)
KERNEL(load, float16, 16, 64, 16, Major::k)
KERNEL(load, float16, 16, 16, 16, Major::mn)
KERNEL(load, float16, 16, 48, 32, Major::mn)

template <class T, int M, int N, int K>
WOOTZ_DEVICE void multiply(const Arguments& arguments) {
  MMATile<float, M, N> sums;
  sums.fill(0.5F);
  mma(sums, read_registers<T, M, K>(arguments.a), read_registers<T, N, K>(arguments.b));
  write_registers(sums, arguments.out);
}

KERNEL(multiply, bfloat16, 32, 16, 48)
KERNEL(multiply, float16, 16, 32, 16)

/// A reduction writes a column for each of the four lanes that share a row.
template <class T, int Rows, int Columns>
WOOTZ_DEVICE void rework(const Arguments& arguments) {
  auto tile = read_registers<T, Rows, Columns>(arguments.a);
  RowValues<Rows> per_row;
  if (arguments.method == Method::transform) {
    tile.transform([](float x, int row, int column) { return x + position_term(row, column); });
    write_registers(tile, arguments.out);
  } else if (arguments.method == Method::row_apply) {
    for (int i = 0; i < Rows / 8; ++i) {
      per_row.values[i] = element<float>(arguments.b, 0, 8 * i + lane_row(), 0);
    }
    tile.row_apply(per_row, [](float x, float y) { return x - y; });
    write_registers(tile, arguments.out);
  } else {
    const bool adds = arguments.method == Method::row_sum;
    per_row = tile.row_reduce([adds](float x, float y) { return adds ? x + y : fmaxf(x, y); });
    for (int i = 0; i < Rows / 8; ++i) {
      element<float>(arguments.out, 0, 8 * i + lane_row(), lane_column() / 2) = per_row.values[i];
    }
  }
}

KERNEL(rework, float, 32, 24)
KERNEL(rework, bfloat16, 16, 32)
KERNEL(rework, float16, 32, 8)

template <class From, int Rows, int Columns, class To>
WOOTZ_DEVICE void cast(const Arguments& arguments) {
  write_registers(read_registers<From, Rows, Columns>(arguments.a).template cast<To>(),
                  arguments.out);
}

KERNEL(cast, float, 32, 16, bfloat16)
KERNEL(cast, float, 16, 24, float16)
KERNEL(cast, float16, 16, 16, bfloat16)
KERNEL(cast, bfloat16, 16, 16, float)

/// Takes the bottom right corner.
template <class T, int Rows, int Columns, int PartRows, int PartColumns>
WOOTZ_DEVICE void corner(const Arguments& arguments) {
  const auto tile = read_registers<T, Rows, Columns>(arguments.a);
  write_registers(tile.template part<PartRows, PartColumns>(Rows - PartRows, Columns - PartColumns),
                  arguments.out);
}

KERNEL(corner, float, 32, 24, 16, 16)
KERNEL(corner, bfloat16, 48, 32, 32, 8)

/// Stores the tile piece by piece.
template <class T, int Rows, int Columns, int PieceRows, int PieceColumns>
WOOTZ_DEVICE void store(const Arguments& arguments) {
  auto& piece = poisoned_shared<SharedTile<T, PieceRows, PieceColumns>>();
  const auto tile = read_registers<T, Rows, Columns>(arguments.a);
#pragma unroll
  for (int row = 0; row < Rows; row += PieceRows) {
#pragma unroll
    for (int column = 0; column < Columns; column += PieceColumns) {
      tile.store(piece, row, column);
      __syncwarp();
      write_shared(piece, arguments.out, 0, row, column);
      __syncwarp();
    }
  }
}

KERNEL(store, bfloat16, 32, 64, 16, 64)
KERNEL(store, float16, 32, 32, 32, 16)
KERNEL(store, float16, 16, 16, 16, 8)
KERNEL(store, float, 32, 64, 16, 32)
