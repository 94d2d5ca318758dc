#pragma once

#include "cuda/conv/packed.h"
#include "cuda/gemm/source.h"

namespace wootz::detail::cuda {

/// A plan whose taps along the last axis share their rows. See kernels/conv/line_step.cuh.
class Lines {
 public:
  /// The arguments must outlive this.
  Lines(const Packed& packed, const ConvPlan& plan);

  static bool suit(const ConvProblem& problem);

  /// Its outputs are the product's rows, and it has one tap along the last axis.
  ConvProblem rows;

  /// Gives Hopper's loop the steps and the stages that lines need.
  void fit(GemmSetup& setup) const;
  void exchange(LoopParts& parts) const;
  double microseconds(const GemmSetup& setup) const;

 private:
  const ConvAxis& axis_;
  int depth_;  ///< The channels of a block that are multiplied.
};

}  // namespace wootz::detail::cuda
