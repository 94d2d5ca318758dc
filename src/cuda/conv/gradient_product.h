#pragma once

#include "cuda/conv/gradient_plan.h"
#include "cuda/conv/packing.h"
#include "cuda/gemm/call.h"

namespace wootz::detail::cuda {

/// A weight's gradient as the product of the result's gradient, transposed, with the unfolded
/// image, which is never stored. Its rows are the filters, and K runs over the pixels.
class GradientProduct {
 public:
  /// Of the plan, it takes all but the tile and the splits.
  GradientProduct(const ConvProblem& given, const WeightPlan& plan);

  /// Whether both operands are matrices as they lie, or one for each image.
  static bool is_plain(const ConvProblem& problem);

  bool is_possible() const { return is_possible_; }
  GemmSetup setup(const WeightPlan& plan, const GpuProperties& gpu) const;
  double microseconds(const WeightPlan& plan, const GpuProperties& gpu) const;
  void launch(const WeightPlan& plan, Queue& queue);

 private:
  void pack(const WeightPlan& plan);
  GemmProblem plain_product() const;
  GemmProblem unfolded_product() const;
  bool writes_weight(const WeightPlan& plan) const;
  void launch_unfolded(const WeightPlan& plan, const GemmSetup& setup, GemmCall& call) const;
  void launch_plain(const GemmSetup& setup, GemmCall& call) const;

  ConvProblem given_;
  ConvProblem problem_;  ///< Its groups are the joined ones. A copy has null data until it is made.
  std::optional<ImagePacking> input_;
  std::optional<ImagePacking> gradient_;
  std::int64_t tap_depth_;      ///< The columns for each tap.
  std::int64_t group_filters_;  ///< From one group's gradient to the next one's.
  std::int64_t images_ = 1;     ///< Of a plain product, those that are matrices of their own.
  bool is_possible_ = true;
};

}  // namespace wootz::detail::cuda
