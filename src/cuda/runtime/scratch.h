#pragma once

#include <cstddef>

#include "wootz/context.h"

namespace wootz::detail::cuda {

/// Temporary device memory, for the work queued on the context's stream while this object lives.
/// Zero bytes allocate nothing.
class Scratch {
 public:
  Scratch(std::size_t bytes, Device device, const Context& context);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  std::byte* data() const { return data_; }

 private:
  std::byte* data_ = nullptr;
  Device device_;
  Context context_;
};

/// One block that several steps of a call use in turn, so that none can run out of memory.
class ReservedScratch : ScratchAllocator {
 public:
  ReservedScratch(std::size_t bytes, Device device, const Context& context)
      : block_(bytes, device, context), bytes_(bytes), stream_(context.stream) {}

  static std::size_t room_for(std::size_t bytes) { return (bytes + 255) / 256 * 256; }

  /// The context of the next step, which has the whole block.
  Context anew() {
    used_ = 0;
    return {stream_, this};
  }

 private:
  void* allocate(std::size_t bytes, Device device, void* stream) override;
  void release(void* /*block*/, Device /*device*/, void* /*stream*/) noexcept override {}

  Scratch block_;
  std::size_t bytes_;
  std::size_t used_ = 0;
  void* stream_;
};

}  // namespace wootz::detail::cuda
