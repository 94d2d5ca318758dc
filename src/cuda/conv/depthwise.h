#pragma once

#include "cuda/conv/plan.h"
#include "cuda/runtime/kernel.h"

namespace wootz::detail::cuda {

/// Long runs load less for each output, and short ones fill the card and the ends of rows better.
inline constexpr std::array depthwise_runs{4, 7, 8, 14, 16};

/// kernels::Depthwise, for a problem whose filters are packed. That must outlive this.
class DepthwiseLoop {
 public:
  DepthwiseLoop(const ConvProblem& problem, const ConvPlan& plan);

  /// Whether a thread has the registers for it.
  bool fits() const;
  double microseconds(const GpuProperties& gpu) const;
  KernelSource source() const;
  void launch(const Kernel& kernel, const GpuProperties& gpu, void* stream) const;

 private:
  int span() const { return (run_ - 1) * stride_ + taps_; }
  std::int64_t lanes() const { return problem_.groups * problem_.filters / width_; }
  std::int64_t threads() const;

  const ConvProblem& problem_;
  // As the kernel's Config.
  int run_;
  int width_ = 1;
  int taps_ = 1;
  int stride_ = 1;
};

}  // namespace wootz::detail::cuda
