#include "cuda/masked.h"

#include "wootz/error.h"

namespace wootz::detail::cuda {

void block_masked_mm(const MaskedProblem& /*problem*/, const Context& /*context*/) {
  throw DeviceError("block_masked_mm: there is no GPU back end yet");
}

}  // namespace wootz::detail::cuda
