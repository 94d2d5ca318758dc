#pragma once

#include "cpu/kernels.h"
#include "ops/gemm_problem.h"

namespace wootz::detail::cpu {

struct Extents {
  Index m = 0;
  Index n = 0;
  Index k = 0;
};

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

/// The epilogue of one matrix, given its flat position in the batch.
Epilogue epilogue_of(const GemmProblem& problem, Index batch_index);

}  // namespace wootz::detail::cpu
