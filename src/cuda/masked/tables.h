#pragma once

#include <array>

#include "cuda/gemm/plan.h"
#include "ops/masked_problem.h"
#include "wootz/kernels/masked/params.h"

namespace wootz::detail::cuda {

inline bool has_factors(const Matrices& mask) {
  return mask.data != nullptr && mask.dtype != DType::boolean;
}

/// A problem's masks, counted in blocks, in the order A, B, result. Rows are as in a MaskArray.
struct MaskStacks {
  explicit MaskStacks(const MaskedProblem& problem);

  kernels::MaskArray array(int which) const;

  std::array<Stack, 3> masks;
};

/// The sizes and places of the tables of a masked main loop. `problem` is oriented as its plan is.
class MaskTables {
 public:
  MaskTables(const MaskedProblem& problem, const TileShape& tile, int depth, int cell);

  /// Whether 32 bits can count their cells.
  bool fit() const { return fit_; }
  std::size_t bytes() const { return 4 * words_; }

  kernels::ScanParams scan_params(std::byte* memory) const;
  const kernels::BatchAxes& batch() const { return batch_; }

 private:
  struct Table {
    kernels::MaskScan scan;
    std::int64_t bits_at;
    std::int64_t factors_at;  ///< 0 if it has none.
  };

  std::array<Table, 3> tables_ = {};
  kernels::BatchAxes batch_;
  std::int64_t words_ = 1;  ///< The first counts the claimed tiles.
  bool fit_ = true;
};

}  // namespace wootz::detail::cuda
