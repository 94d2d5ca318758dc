#include "cpu/masked.h"

#include "wootz/error.h"

namespace wootz::detail::cpu {

void block_masked_mm(const MaskedProblem& /*problem*/, const Machine& /*machine*/) {
  throw DeviceError("block_masked_mm: there is no CPU back end yet");
}

}  // namespace wootz::detail::cpu
