#pragma once

#include "cuda/conv/gradient_plan.h"
#include "cuda/planning/queue.h"

namespace wootz::detail::cuda {

/// kernels::DepthwiseGradient, for a problem that has pixels. That must outlive this.
class DepthwiseGradientLoop {
 public:
  DepthwiseGradientLoop(const ConvProblem& problem, int run);

  /// Never empty.
  static std::vector<WeightPlan> plans(const ConvProblem& problem);

  double microseconds(const GpuProperties& gpu) const;
  void launch(Queue& queue) const;

 private:
  bool has_input() const { return problem_.input.data != nullptr; }
  std::int64_t filters() const { return problem_.groups * problem_.filters; }
  int span() const { return has_input() ? (run_ - 1) * stride_ + taps_ : 0; }
  int registers() const { return width_ * (rows_ * taps_ + run_ + span()) + span() + 44; }
  int resident_blocks() const { return std::clamp(480 / registers(), 2, 6); }
  int shares() const;
  std::int64_t chunks() const { return ceil_div<std::int64_t>(filters(), width_ << lane_bits_); }
  std::int64_t split_blocks() const { return chunks() * problem_.taps() / (rows_ * taps_); }
  std::int64_t runs() const;
  std::int64_t split_runs(const GpuProperties& gpu) const;

  const ConvProblem& problem_;
  int lane_bits_ = 0;
  // As the kernel's Config.
  int run_;
  int width_;
  int rows_ = 1;
  int taps_ = 1;
  int stride_ = 1;
};

}  // namespace wootz::detail::cuda
