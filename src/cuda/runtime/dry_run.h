#pragma once

#include <vector>

#include "cuda/runtime/cards.h"
#include "cuda/runtime/compiler.h"

namespace wootz::detail::cuda {

/// While one lives, this thread's GPU calls are checked and planned for its card, and note the
/// kernels that they would load. They need no driver, touch no array and launch nothing.
class DryRun {
 public:
  /// WOOTZ_GPU_ARCH applies to the card as it does to a real one.
  explicit DryRun(const GpuProperties& card) : gpu_(on_chosen_path(card)), outer_(current_) {
    current_ = this;
  }
  ~DryRun() { current_ = outer_; }
  DryRun(const DryRun&) = delete;
  DryRun& operator=(const DryRun&) = delete;

  /// Null outside a dry run.
  static DryRun* current() { return current_; }

  const GpuProperties& gpu() const { return gpu_; }
  const std::vector<KernelSource>& kernels() const { return kernels_; }
  void note(const KernelSource& source) { kernels_.push_back(source); }

 private:
  static inline thread_local DryRun* current_ = nullptr;

  GpuProperties gpu_;
  DryRun* outer_;
  std::vector<KernelSource> kernels_;
};

}  // namespace wootz::detail::cuda
