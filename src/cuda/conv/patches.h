#pragma once

#include "cuda/conv/packed.h"
#include "cuda/gemm/setup.h"
#include "wootz/kernels/conv/params.h"

namespace wootz::detail::cuda {

/// The boxes into which a plan cuts the result, and the patches of input that they see.
class Patches {
 public:
  /// `problem` is packed, and must outlive this.
  Patches(const ConvProblem& problem, const ConvPlan& plan);

  /// The plan with the box that needs the least work, if any fits in shared memory.
  static std::optional<ConvPlan> boxed(const ConvProblem& problem, ConvPlan plan);

  std::int64_t boxes() const;
  /// Gives the portable loop the stages and the block that patches need.
  void fit(GemmSetup& setup) const;
  kernels::Patch patch(const GemmSetup& setup) const;
  kernels::PatchOperand operand(int threads) const;
  double microseconds(const GemmSetup& setup) const;

 private:
  std::int64_t rows() const { return extents_[0] * extents_[1] * extents_[2]; }
  std::int64_t row_pieces() const { return extents_[3] * pixel_pieces_; }
  std::int64_t pass_rows(int threads) const;
  std::int64_t passes(int threads) const;
  std::int64_t reach() const;
  int pixel_bytes() const;
  int sample_bytes(int axis) const;

  const ConvProblem& problem_;
  int piece_bytes_;
  Patching patching_;
  int group_pieces_;
  int pixel_pieces_;
  // Images first, and then the three axes.
  std::array<std::int64_t, 4> grid_ = {};
  std::array<std::int64_t, 4> extents_ = {};
};

}  // namespace wootz::detail::cuda
