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

}  // namespace wootz::detail::cuda
