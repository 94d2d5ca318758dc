#pragma once

#include "cuda/conv/packed.h"
#include "cuda/planning/queue.h"

namespace wootz::detail::cuda {

/// The plans of kernels::Depthwise for a problem that is not yet packed. Only spacing can leave
/// none.
std::vector<ConvPlan> depthwise_plans(const ConvProblem& problem, const GpuProperties& gpu);

/// kernels::Depthwise, for the problem of a Packed. That must outlive this.
class DepthwiseLoop {
 public:
  DepthwiseLoop(const ConvProblem& problem, const ConvPlan& plan);

  /// Whether the kernel can do it, and a thread has the registers.
  bool fits() const;
  std::int64_t threads() const;
  double microseconds(const GpuProperties& gpu) const;
  void launch(const Packed& packed, Queue& queue) const;

 private:
  int span() const { return ceil_div((run_ - 1) * stride_ + taps_ - skipped_, spacing_); }
  int loaded() const;
  int stored() const;
  std::int64_t lanes() const { return problem_.groups * problem_.filters / width_; }
  std::int64_t walk_registers() const;
  int resident_blocks() const;

  const ConvProblem& problem_;
  int walk_;
  // As the kernel's Config.
  int run_;
  int width_;
  std::int64_t rows_ = 1;
  int taps_ = 1;
  int stride_ = 1;
  int spacing_ = 1;
  int skipped_ = 0;
};

}  // namespace wootz::detail::cuda
