#pragma once

#include "cpu/machine.h"
#include "cpu/scratch.h"
#include "wootz/view.h"

namespace wootz::detail::cpu {

/// A row-major copy of an array.
class DenseCopy {
 public:
  /// The strides of `source` are spelled out, and it is not empty.
  DenseCopy(const ConstView& source, const Machine& machine);

  void* data() const { return block_.memory.get(); }

 private:
  Allocation block_;
};

}  // namespace wootz::detail::cpu
