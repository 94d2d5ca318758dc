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

inline constexpr int gemv_rows = 8;
inline constexpr int gemv_columns = 16;
inline constexpr int gemv_run = 32;

struct CodedGemvParams {
  StridedArray x;
  CodedArrays weights;
  OutputParams output;
  BatchAxes batch;  ///< Its `b` counts the matrices of the weights.
  FastDivisor column_tiles;
  uint32 runs;  ///< Along K.
};

/// Two operands of bytes, whose rows run along M and N.
struct ScaledOperands {
  CodedArrays a;
  CodedArrays b;
  // The rows of a scale's block are 2 to these powers.
  int a_block_bits;
  int b_block_bits;
};

struct ScaledTile : Tile {
  const ScaledOperands* operands;
  // The matrices of the scales.
  int64 a_scales;
  int64 b_scales;
  const int64* listed_rows;  ///< Unless null, the offsets of the rows of A's codes.

  // These give the scales along K, for a row or a column of the tile. Past an edge, any will do.

  template <class Scale>
  WOOTZ_HOST_DEVICE const Scale* row_scales(int down) const {
    const CodedArrays& a = operands->a;
    int64 matrix = a_scales;
    int64 at = row + down < a.rows ? row + down : 0;
    if (listed_rows != nullptr) {
      const uint64 offset = listed_rows[row + down] == no_row ? 0 : listed_rows[row + down];
      const uint64 position = a.batch.rank == 0 ? 0 : offset / a.words.batch_stride;
      matrix = position * a.batch.axes[0].step.b;
      at = a.rows == 1 ? 0 : (offset - position * a.words.batch_stride) / a.words.row_stride;
    }
    return a.scales.at<Scale>(matrix, at >> operands->a_block_bits, 0);
  }

  template <class Scale>
  WOOTZ_HOST_DEVICE const Scale* block_scales(int right) const {
    const CodedArrays& b = operands->b;
    const int64 at = column + right < b.rows ? column + right : 0;
    return b.scales.at<Scale>(b_scales, at >> operands->b_block_bits, 0);
  }
};

/// As CodedScheduler, for both operands.
template <class Scheduler, bool ListsRows>
struct ScaledScheduler : Scheduler {
  ScaledOperands operands;
  const int64* listed_rows;

  WOOTZ_HOST_DEVICE ScaledTile tile(uint32 index) const {
    Tile tile = Scheduler::tile(index);
    const BatchPosition a = operands.a.batch.locate(tile.batch.a);
    const BatchPosition b = operands.b.batch.locate(tile.batch.b);
    tile.batch.a = a.a;
    tile.batch.b = b.a;
    return {tile, &operands, a.b, b.b, ListsRows ? listed_rows : nullptr};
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

inline constexpr int fp8_run = 16;

/// A block that is a whole large matrix is cut into cells, and takes two passes.
enum class Fp8Pass { only, maxima, after_maxima };

struct Fp8Params {
  StridedArray x;
  StridedArray codes;
  StridedArray scales;
  BatchAxes batch;  ///< Of those three.
  float* maxima;    ///< Of each cell, between two passes.
  int64 rows;
  int64 columns;
  int cell_rows;
  int cell_columns;
  FastDivisor row_cells;     ///< Along a row of a matrix,
  FastDivisor column_cells;  ///< and down it.
  uint32 cells;
  uint32 team_bits;
  uint32 across_bits;  ///< Of a member's index, the low ones, which lead along a row.
};

}  // namespace wootz::kernels
