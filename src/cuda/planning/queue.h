#pragma once

#include <forward_list>
#include <optional>
#include <span>

#include "cuda/planning/kernel_text.h"
#include "cuda/runtime/scratch.h"
#include "wootz/error.h"

namespace wootz::detail::cuda {

/// The launches of one call, and their scratch memory. `describe` is a function that returns a
/// launch's KernelText, and is called only if the kernels are not `loaded` yet.
class Queue {
 public:
  Queue(Device device, const GpuProperties& gpu, const Context& context,
        std::optional<std::span<const Kernel>> loaded = {})
      : gpu(gpu), device(device), context(context), loaded_(loaded) {}

  Kernel next_kernel(const auto& describe, const Block& block) {
    if (!loaded_) return Kernel::load(device.index, describe().source(block));
    if (launched_ == loaded_->size()) throw DeviceError("a call has more launches than its plan");
    return (*loaded_)[launched_++];
  }

  LaunchShape shape(const Block& block, std::int64_t blocks, unsigned cluster_blocks = 1) const {
    return {static_cast<unsigned>(blocks), static_cast<unsigned>(block.threads), cluster_blocks,
            static_cast<unsigned>(block.shared_bytes), /*overlaps_prior=*/gpu.hopper};
  }

  void launch(const auto& describe, const Block& block, std::int64_t blocks, const auto& params,
              unsigned cluster_blocks = 1) {
    next_kernel(describe, block)
        .launch(shape(block, blocks, cluster_blocks), context.stream, &params);
  }

  /// Null for zero bytes. It lasts as long as this does.
  std::byte* scratch(std::size_t bytes) {
    scratch_bytes_ += ReservedScratch::room_for(bytes);
    return bytes == 0 ? nullptr : scratch_.emplace_front(bytes, device, context).data();
  }

  std::size_t scratch_bytes() const { return scratch_bytes_; }

  const GpuProperties& gpu;
  const Device device;
  const Context& context;

 private:
  std::optional<std::span<const Kernel>> loaded_;
  std::size_t launched_ = 0;
  std::forward_list<Scratch> scratch_;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace wootz::detail::cuda
