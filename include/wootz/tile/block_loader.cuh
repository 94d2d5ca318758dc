#pragma once

#include "wootz/ptx/math.cuh"
#include "wootz/ptx/memory.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::tile {

/// Where a BlockLoader reads. Strides count elements, and may be zero or negative.
template <class T>
struct BlockSource {
  const T* origin;  ///< The first element of the first tile.
  int64 row_stride;
  int64 step;  ///< From one tile to the next.
  int64 column_stride = 1;
};

/// Each group of `Threads` neighbouring threads together copies tiles from global memory to a
/// SharedTile. Each thread moves 16-byte vectors, and every row belongs to one warp.
template <class Tile, int Threads, class Source = typename Tile::Element,
          ptx::Fetch Fetching = ptx::Fetch::lines>
class BlockLoader {
  using T = typename Tile::Element;
  static constexpr int element_bytes = sizeof(T);
  static constexpr int row_vectors = Tile::columns / Tile::vector;
  static constexpr int pass_rows = Threads / row_vectors;
  static constexpr int passes = ceil_div(Tile::rows, pass_rows);
  static_assert(32 % row_vectors == 0 && Threads >= 32 && (Threads & (Threads - 1)) == 0);

 public:
  /// Room for the 16 bytes by which each unaligned row sticks out of the tile.
  struct Overhang {
    Vector<T> rows[Tile::rows];
  };

  WOOTZ_DEVICE explicit BlockLoader(const BlockSource<Source>& source)
      : source_(source), thread_offset_(first_row() * source.row_stride + column()) {
    ptx::pin_register(thread_offset_);
  }

  WOOTZ_DEVICE void next(int64 tiles = 1) { source_.origin += tiles * source_.step; }

  // The next five start asynchronous copies of contiguous rows, without conversion.

  /// For a whole tile whose rows start at multiples of 16 bytes.
  WOOTZ_DEVICE void load_unchecked(Tile& tile) const {
    for_each_row(first_vector(), [&](int pass, int /*row*/, const char* from) {
      ptx::copy_async<Fetching>(mine(tile, pass), from);
    });
  }

  /// The same for a tile at an edge: what lies past `rows` or `columns` becomes zero, unread.
  WOOTZ_DEVICE void load_checked(Tile& tile, int rows, int columns) const {
    copy_rows(tile, rows, columns, 0);
  }

  /// The same in fewer instructions, if `columns` makes whole vectors.
  WOOTZ_DEVICE void load_vectors(Tile& tile, int rows, int columns) const {
    const int rows_left = column() < columns ? rows - first_row() : 0;
    for_each_row(first_vector(), [&](int pass, int /*row*/, const char* from) {
      ptx::copy_async_or_zero<16, Fetching>(mine(tile, pass), from, pass * pass_rows < rows_left);
    });
  }

  /// As `load_checked`, for rows at any address. It copies the aligned vectors that cover each row,
  /// so `realign` must follow once they have landed. `step` must be a multiple of 16 bytes.
  WOOTZ_DEVICE void load_unaligned(Tile& tile, Overhang& overhang, int rows, int columns) const {
    const int shift = misalignment();
    copy_rows(tile, rows, columns, shift);
    // The threads of a row share out the overhangs of their passes.
    const int bytes = max(shift + (columns - Tile::columns) * element_bytes, 0);
    const char* past_row = first_vector() - shift + (Tile::columns - column()) * element_bytes;
#pragma unroll
    for (int first = 0; first < passes; first += row_vectors) {
      const int down = (first + column() / Tile::vector) * pass_rows;
      const int row = first_row() + down;
      if (row >= Tile::rows) break;
      ptx::copy_async<Fetching>(&overhang.rows[row],
                                past_row + down * source_.row_stride * element_bytes,
                                row < rows ? min(bytes, 16) : 0);
    }
  }

  /// For rows, and `columns`, of whole aligned 4-byte words. It is faster than
  /// `load_unaligned`, but `apply` must wait for the block's barrier.
  WOOTZ_DEVICE void load_words(Tile& tile, int rows, int columns) const {
    constexpr int word = 4 / element_bytes;
    constexpr int row_words = Tile::columns / word;
    constexpr int word_rows = Threads / row_words;
    const int row = thread() / row_words;
    const int column = thread() % row_words * word;
    static_assert(word_rows > 0 && Tile::rows % word_rows == 0);
    const int rows_left = column < columns ? rows - row : 0;
    const char* from =
        reinterpret_cast<const char*>(source_.origin + (row * source_.row_stride + column));

#pragma unroll
    for (int down = 0; down < Tile::rows; down += word_rows) {
      ptx::copy_async_or_zero<4, Fetching>(&tile(row, column, down), from, down < rows_left);
      from += source_.row_stride * (word_rows * element_bytes);
      ptx::pin_register(from);  // Or the offsets of all rows would be kept in registers.
    }
  }

  /// Call after this thread's own copies have landed, and before the block's barrier.
  WOOTZ_DEVICE void realign(Tile& tile, const Overhang& overhang) const {
    const int shift = misalignment();
    Vector<T> shifted[passes];
    __syncwarp();
    for_each_pass([&](int pass, int row) {
      const void* after = ends_row() ? static_cast<const void*>(&overhang.rows[row])
                                     : &tile(first_row(), (column() + Tile::vector) % Tile::columns,
                                             pass * pass_rows);
      shifted[pass] = Vector<T>::load_shifted(mine(tile, pass), after, shift);
    });
    __syncwarp();
    for_each_pass([&](int pass, int /*row*/) { shifted[pass].store_shared(mine(tile, pass)); });
  }

  /// Replaces each element with `op(value, row, column)`, in float32. A thread touches only what
  /// it copied, so this too goes between its wait for the copies and the block's barrier.
  template <class Op>
  WOOTZ_DEVICE void apply(Tile& tile, Op op) const {
    for_each_pass([&](int pass, int row) {
      auto vector = Vector<T>::load(mine(tile, pass));
#pragma unroll
      for (int i = 0; i < Tile::vector; ++i) {
        vector.values[i] = ptx::round_to<T>(op(ptx::to_float(vector.values[i]), row, column() + i));
      }
      vector.store_shared(mine(tile, pass));
    });
  }

  // The next two go through registers, so they take any strides and convert from `Source`.
  // They zero-fill like `load_checked`, and are done at the block's next barrier.

  WOOTZ_DEVICE void load_elements(Tile& tile, int rows, int columns) const {
    load_through_registers<false>(tile, rows, columns);
  }

  /// Puts the source's element (i, j) at (j, i). `rows` and `columns` are the source's.
  WOOTZ_DEVICE void load_transposed(Tile& tile, int rows, int columns) const {
    load_through_registers<true>(tile, rows, columns);
  }

 private:
  WOOTZ_DEVICE static uint32 thread() { return threadIdx.x % Threads; }
  WOOTZ_DEVICE static int first_row() { return thread() / row_vectors; }
  WOOTZ_DEVICE static int column() { return thread() % row_vectors * Tile::vector; }
  WOOTZ_DEVICE static bool ends_row() { return column() + Tile::vector == Tile::columns; }

  WOOTZ_DEVICE static T* mine(Tile& tile, int pass) {
    return &tile(first_row(), column(), pass * pass_rows);
  }

  WOOTZ_DEVICE const char* first_vector() const {
    static_assert(is_same<Source, T>, "only loads through registers convert");
    return reinterpret_cast<const char*>(source_.origin + thread_offset_);
  }

  WOOTZ_DEVICE int misalignment() const {
    static_assert(pass_rows * sizeof(T) % 16 == 0, "a thread's rows must share their alignment");
    return static_cast<int>(reinterpret_cast<uint64>(first_vector()) % 16);
  }

  template <class Visit>
  WOOTZ_DEVICE static void for_each_pass(Visit visit) {
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      const int row = first_row() + pass * pass_rows;
      if (Tile::rows % pass_rows == 0 || row < Tile::rows) visit(pass, row);
    }
  }

  template <class Visit>
  WOOTZ_DEVICE void for_each_row(const char* from, Visit visit) const {
    for_each_pass([&](int pass, int row) {
      visit(pass, row, from);
      from += source_.row_stride * (pass_rows * sizeof(T));
    });
  }

  WOOTZ_DEVICE void copy_rows(Tile& tile, int rows, int columns, int shift) const {
    // A copy of part of a vector takes several instructions more.
    if (columns >= Tile::columns) {
      for_each_row(first_vector() - shift, [&](int pass, int row, const char* from) {
        ptx::copy_async_or_zero<16, Fetching>(mine(tile, pass), from, row < rows);
      });
      return;
    }
    const int bytes = min(max(shift + (columns - column()) * element_bytes, 0), 16);
    for_each_row(first_vector() - shift, [&](int pass, int row, const char* from) {
      ptx::copy_async<Fetching>(mine(tile, pass), from, row < rows ? bytes : 0);
    });
  }

  template <bool Transpose>
  WOOTZ_DEVICE void load_through_registers(Tile& tile, int rows, int columns) const {
    // Neighbouring threads read neighbours in the source's rows, several at once to hide latency.
    constexpr int width = Transpose ? Tile::rows : Tile::columns;
    constexpr int count = Tile::rows * Tile::columns / Threads;
    constexpr int batch = count % 16 == 0 ? 16 : count;
    static_assert(Threads % width == 0 && count * Threads == Tile::rows * Tile::columns);
    const int j = thread() % width;
#pragma unroll 1
    for (int first = 0; first < count; first += batch) {
      const auto row = [&](int item) {
        return thread() / width + (first + item) * (Threads / width);
      };
      Source values[batch];
#pragma unroll
      for (int item = 0; item < batch; ++item) {
        const int i = row(item);
        values[item] = i < rows && j < columns
                           ? source_.origin[i * source_.row_stride + j * source_.column_stride]
                           : Source{};
      }
#pragma unroll
      for (int item = 0; item < batch; ++item) {
        T& to = Transpose ? tile(j, row(item)) : tile(row(item), j);
        if constexpr (is_same<Source, T>) {
          to = values[item];
        } else {
          to = ptx::round_to<T>(ptx::to_float(values[item]));
        }
      }
    }
  }

  BlockSource<Source> source_;
  int64 thread_offset_;
};

}  // namespace wootz::tile
