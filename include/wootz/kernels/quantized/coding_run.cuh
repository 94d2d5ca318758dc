#pragma once

#include "wootz/kernels/quantized/coding.cuh"
#include "wootz/tile/vector.cuh"

namespace wootz::kernels {

/// The elements of one thread of Quantize or Dequantize. Threads past the end take the last ones.
template <class T>
struct CodingRun {
  using Vector = tile::Vector<T>;
  static constexpr int vectors = coding_run / Vector::size;

  WOOTZ_DEVICE explicit CodingRun(const CodingParams& params) {
    const uint64 index = uint64{blockIdx.x} * coding_threads + threadIdx.x;
    is_inside = index < params.runs;
    const uint64 run = min(index, uint64(params.runs - 1));
    const uint64 rows = run / params.row_runs;
    const uint64 matrix = rows < params.coded.rows ? 0 : rows / params.coded.rows;
    row = rows - matrix * params.coded.rows;
    column = (run - rows * params.row_runs) * coding_run;
    at = params.coded.batch.locate(matrix);
    plain = params.plain.at<T>(params.plain_batch.offset(matrix), row, column);
  }

  bool is_inside;
  BatchPosition at;
  int64 row;
  int64 column;
  T* plain;
};

}  // namespace wootz::kernels
