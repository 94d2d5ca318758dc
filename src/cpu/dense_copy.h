#pragma once

#include <memory>

#include "cpu/machine.h"
#include "wootz/view.h"

namespace wootz::detail::cpu {

/// A row-major copy of an array.
class DenseCopy {
 public:
  /// The strides of `source` are spelled out, and it is not empty.
  DenseCopy(const ConstView& source, const Machine& machine);

  void* data() const { return memory_.get(); }

 private:
  std::unique_ptr<std::byte[]> memory_;
};

}  // namespace wootz::detail::cpu
