#pragma once

#include "cpu/kernels.h"
#include "ops/gemm_problem.h"

namespace wootz::detail::cpu {

struct Extents {
  Index m = 0;
  Index n = 0;
  Index k = 0;
};

/// Removes the fastest coordinate from a flat position. Tiny matrices would feel each division.
inline Index take_coordinate(Index& position, Index extent) {
  if (extent == 1) return 0;
  const Index coordinate = position % extent;
  position /= extent;
  return coordinate;
}

/// The offset of the element at a row-major position.
inline Index offset_of(const Dims& shape, const Dims& strides, Index position) {
  Index offset = 0;
  for (int axis = shape.size() - 1; axis > 0; --axis) {
    offset += take_coordinate(position, shape[axis]) * strides[axis];
  }
  return shape.empty() ? 0 : offset + position * strides[0];
}

inline Block corner_of(const Matrices& operand) {
  return {operand.data, operand.dtype, operand.row_stride, operand.column_stride};
}

/// Where a tile lies in its problem.
struct TilePlace {
  Index batch_index;
  Index row;
  Index column;
  Index part;  ///< Along K.
};

/// Cuts every matrix of a batch into the same grid of tiles.
class DenseScheduler {
 public:
  DenseScheduler(const GemmProblem& problem, Extents tile);

  Index tasks() const { return problem_.batch_count() * grid_.m * grid_.n * grid_.k; }
  Index parts() const { return grid_.k; }
  TilePlace place(Index task) const;
  Tile tile(const TilePlace& place) const;

 private:
  const GemmProblem& problem_;
  Extents tile_;
  Extents grid_;
};

/// One matrix of a batch as a single tile, given its flat position.
Tile whole_tile(const GemmProblem& problem, Index batch_index);

/// The epilogue of one matrix, given its flat position in the batch.
Epilogue epilogue_of(const GemmProblem& problem, Index batch_index);

}  // namespace wootz::detail::cpu
