#pragma once

// Moves data in and out of tiles one element at a time, so that a kernel tests one primitive.

#include "tile/arguments.h"
#include "wootz/tile/mma_tile.cuh"
#include "wootz/tile/shared_tile.cuh"

using namespace wootz;
using namespace wootz::test;
using namespace wootz::tile;

// KERNEL(body, parameters...) runs `body<parameters...>`. The host reads these lines, each of which
// must be whole, and finds the kernel by the line's number.
#define KERNEL_NAMED(line) line_##line
#define KERNEL_AT(line) KERNEL_NAMED(line)
#define KERNEL(body, ...)                                                \
  extern "C" __global__ void __launch_bounds__(288)                      \
      KERNEL_AT(__LINE__)(const __grid_constant__ Arguments arguments) { \
    body<__VA_ARGS__>(arguments);                                        \
  }

template <class T>
WOOTZ_DEVICE T& element(const Strided& array, int matrix, int row, int column) {
  return static_cast<T*>(array.data)[matrix * array.matrix_stride + row * array.row_stride +
                                     column * array.column_stride];
}

/// Shared memory in which every value is NaN.
template <class Layout>
WOOTZ_DEVICE Layout& poisoned_shared() {
  static_assert(sizeof(Layout) <= 99 << 10);
  Layout& shared = dynamic_shared<Layout>();
  auto* bytes = reinterpret_cast<unsigned char*>(&shared);
  for (uint32 i = threadIdx.x; i < sizeof(Layout); i += blockDim.x) bytes[i] = 0xff;
  __syncthreads();
  return shared;
}

/// Shares the positions of a matrix out among the block.
template <class Visit>
WOOTZ_DEVICE void for_each_position(int rows, int columns, Visit visit) {
#pragma unroll 1
  for (int i = threadIdx.x; i < rows * columns; i += blockDim.x) visit(i / columns, i % columns);
}

template <class Tile>
WOOTZ_DEVICE void read_shared(Tile& tile, const Strided& from) {
  for_each_position(Tile::rows, Tile::columns, [&](int row, int column) {
    tile(row, column) = element<typename Tile::Element>(from, 0, row, column);
  });
  __syncthreads();
}

/// Reads one K block of a matrix whose columns run along K.
template <class Tile>
WOOTZ_DEVICE void read_operand(Tile& tile, const Strided& from, int block) {
  for_each_position(Tile::extent, Tile::depth, [&](int mn, int k) {
    (Tile::k_major ? tile(mn, k) : tile(k, mn)) =
        element<typename Tile::Element>(from, 0, mn, block * Tile::depth + k);
  });
  __syncthreads();
}

template <class Tile>
WOOTZ_DEVICE void write_shared(const Tile& tile, const Strided& to, int matrix = 0, int top = 0,
                               int left = 0) {
  for_each_position(Tile::rows, Tile::columns, [&](int row, int column) {
    element<typename Tile::Element>(to, matrix, top + row, left + column) = tile(row, column);
  });
}

// The next two spell out the fragment layout of the PTX manual, instead of asking MMATile for it.

template <class T, int Rows, int Columns>
WOOTZ_DEVICE MMATile<T, Rows, Columns> read_registers(const Strided& from) {
  MMATile<T, Rows, Columns> tile;
  tile.for_each_block([&](int i, int j) {
    const int row = 8 * i + threadIdx.x % 32 / 4;
    const int column = 8 * j + threadIdx.x % 4 * 2;
    tile.pairs[i][j] = Pair<T>::round(ptx::to_float(element<T>(from, 0, row, column)),
                                      ptx::to_float(element<T>(from, 0, row, column + 1)));
  });
  return tile;
}

/// Writes float32 values. `strip_pitch` rows lie from one strip of 16 to the next.
template <class Tile>
WOOTZ_DEVICE void write_registers(const Tile& tile, const Strided& to, int matrix = 0, int top = 0,
                                  int left = 0, int strip_pitch = 16) {
  tile.for_each_block([&](int i, int j) {
    const int row = top + i / 2 * strip_pitch + i % 2 * 8 + threadIdx.x % 32 / 4;
    const int column = left + 8 * j + threadIdx.x % 4 * 2;
    element<float>(to, matrix, row, column) = tile.pairs[i][j].first();
    element<float>(to, matrix, row, column + 1) = tile.pairs[i][j].second();
  });
}
