#pragma once

// What the host passes to the kernels.

#include "wootz/kernels/loops/scheduler.h"
#include "wootz/kernels/loops/user_values.h"
#include "wootz/ptx/tensor_map.h"

namespace wootz::kernels {

/// A stack of matrices. Strides count elements.
struct StridedArray {
  void* data;
  int64 row_stride;
  int64 column_stride;
  int64 batch_stride;

  template <class T>
  WOOTZ_HOST_DEVICE T* at(int64 batch, int64 row, int64 column) const {
    return static_cast<T*>(data) +
           (batch * batch_stride + row * row_stride + column * column_stride);
  }

  /// The same array, with the compiler told that its rows are contiguous.
  WOOTZ_HOST_DEVICE StridedArray contiguous() const { return {data, row_stride, 1, batch_stride}; }
};

/// An operand for a loader that works with pointers. Rows run along M for A and along N for B;
/// columns run along K.
struct StridedOperand {
  StridedArray array;
  int64 extent;
  int64 depth;
  bool aligned;  ///< Its contiguous runs all start at multiples of 16 bytes.
  bool words;    ///< If not, whether they consist of whole, aligned 4-byte words.
};

/// An operand for TMA. `edge_map` has a box of as many rows as the last one has inside the matrix.
struct MappedOperand {
  ptx::TensorMap map;
  ptx::TensorMap edge_map;
  int64 extent;
  bool streamed;  ///< It is read just once, so L2 should rather keep the other arrays.
  /// Unless it is 0, the stages already hold the right boxes after a block's first so many tiles.
  uint32 loaded_tiles = 0;
};

/// For each row of a product whose rows lie anywhere, its offset in each array or `no_row`.
struct RowLists {
  int64* a;
  int64* c;
  int64* out;
};

struct OutputParams {
  StridedArray out;
  StridedArray c;
  /// When K is split, accumulators go here unchanged instead: a float32 matrix per part, padded to
  /// a multiple of 8 columns.
  StridedArray parts;
  int64 rows;
  int64 columns;
  float alpha;
  float beta;
  bool aligned;  ///< The rows of `out` consist of whole, aligned 16-byte vectors.
  RowLists lists = {};
  UserValues user = {};
};

struct EpilogueParams {
  ptx::TensorMap out_map;  ///< For aligned stores on Hopper.
  ptx::TensorMap c_map;    ///< For a RingAddend.
  OutputParams output;
};

template <class Scheduler, class A, class B>
struct GemmParams {
  A a;
  B b;
  EpilogueParams epilogue;
  Scheduler scheduler;
  uint32* claimed_tiles;  ///< If Hopper's blocks claim them.
};

/// What one result matrix is made of.
struct Pick {
  BatchPosition batch;
  int64 k_begin;
  int64 k_end;
  int64 steps;  ///< 0 if an earlier kernel has filled the result.
};

struct DotParams {
  StridedArray a;  ///< Rows along M, columns along K.
  StridedArray b;  ///< Rows along N, columns along K.
  OutputParams output;
  int64 matrices;
  int64 depth;
  int64 split_depth;
  uint32 splits;
  /// The bits of a thread's index that say which share of K it sums. The others pick its output.
  uint32 first_k_bit;
  uint32 k_bits;
  BatchAxes batch;
  const Pick* picks;  ///< Unless null, they stand for `batch` where parts are added.
};

struct RepackParams {
  StridedOperand from;  ///< Here `extent` and `depth` count the rows and columns to be written.
  StridedArray to;      ///< Its rows are aligned, and are filled with zeros up to their stride.
  DenseScheduler scheduler;
};

inline constexpr int dot_threads = 256;
inline constexpr int part_width = 4;  ///< The neighbouring outputs whose parts one thread adds up.
inline constexpr int dot_shared_bytes = 4 * part_width * dot_threads;

inline constexpr int repack_threads = 128;
inline constexpr int repack_tile_rows = 32;
inline constexpr int repack_tile_columns = 128;

WOOTZ_HOST_DEVICE constexpr int repack_shared_bytes(int64 element_bytes) {
  return repack_tile_rows * repack_tile_columns * static_cast<int>(element_bytes) + 1024;
}

}  // namespace wootz::kernels
