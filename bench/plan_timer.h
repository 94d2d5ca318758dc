#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <functional>
#include <vector>

#include "cuda/runtime/gpu.h"
#include "sample_problem.h"

namespace wootz::bench {

/// Checks and times ways to compute a problem, by the method of `wootz bench`.
class PlanTimer : ScratchAllocator {
 public:
  using Contender = std::function<void(const detail::GemmProblem&, const Context&)>;

  struct Result {
    double microseconds;
    float error;  ///< The largest difference from the first contender, over a typical result.
  };

  PlanTimer();

  /// The plain product, without the problem's epilogue.
  Contender cublas(const SampleProblem& sample) const;

  std::vector<Result> measure(const SampleProblem& sample,
                              const std::vector<Contender>& contenders);

 private:
  void* allocate(std::size_t bytes, Device device, void* stream) override;
  void release(void* /*block*/, Device /*device*/, void* /*stream*/) noexcept override;

  float visit(const char* action, DType dtype, void* data, std::int64_t bytes);
  double microseconds(const std::function<void()>& work);

  detail::cuda::DeviceScope scope_{0};
  cudaStream_t stream_ = nullptr;
  cudaEvent_t start_ = nullptr;
  cudaEvent_t stop_ = nullptr;
  cublasHandle_t cublas_ = nullptr;
  char* arrays_;
  char* expected_;
  char* scratch_;
  std::size_t scratch_used_ = 0;
  int scratch_blocks_ = 0;
};

}  // namespace wootz::bench
