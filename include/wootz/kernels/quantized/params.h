#pragma once

#include "wootz/kernels/loops/flat_layout.h"
#include "wootz/kernels/loops/params.h"

namespace wootz::kernels {

/// A batch of matrices of codes, which are packed and grouped along their rows.
struct CodedArrays {
  StridedArray words;
  StridedArray scales;
  StridedArray biases;
  StridedArray factors;  ///< One for each matrix, unless null.
  BatchAxes batch;       ///< Its four positions are in those arrays.
  int64 rows;
  int64 groups;  ///< Of a row.
  float factor;
  /// Of a row of scales and of biases, if the rows follow each other. Otherwise 0.
  uint32 scale_row_bytes;
  uint32 bias_row_bytes;

  WOOTZ_HOST_DEVICE float factor_at(const BatchPosition& at) const {
    return factors.data == nullptr ? factor : factor * *factors.at<float>(at.out, 0, 0);
  }
};

struct CodedTile : Tile {
  const CodedArrays* weights;
  BatchPosition matrix_at;  ///< Of the weights.
};

/// For a scheduler whose `batch.b` counts the matrices of the weights.
template <class Scheduler>
struct CodedScheduler : Scheduler {
  CodedArrays weights;

  WOOTZ_HOST_DEVICE CodedTile tile(uint32 index) const {
    CodedTile tile{Scheduler::tile(index), &weights, {}};
    tile.matrix_at = weights.batch.locate(tile.batch.b);
    tile.batch.b = tile.matrix_at.a;
    return tile;
  }
};

/// A thread of Quantize or Dequantize has this many neighbours in a row, and so whole bytes.
inline constexpr int coding_run = 8;
inline constexpr int coding_threads = 256;

struct CodingParams {
  CodedArrays coded;
  StridedArray plain;
  FlatLayout plain_batch;  ///< In units of its batch stride.
  int64 row_runs;
  int64 runs;
  bool aligned;  ///< Each run of `plain` is whole, aligned vectors.
};

}  // namespace wootz::kernels
