#include "cuda/gather.h"

#include "wootz/error.h"

namespace wootz::detail::cuda {

void gather_mm(const GatherProblem& /*problem*/, const Context& /*context*/) {
  throw DeviceError("gather_mm: there is no GPU kernel");
}

void segmented_mm(const SegmentedProblem& /*problem*/, const Context& /*context*/) {
  throw DeviceError("segmented_mm: there is no GPU kernel");
}

}  // namespace wootz::detail::cuda
