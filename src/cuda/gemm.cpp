#include "cuda/gemm.h"

#include "wootz/error.h"

namespace wootz::detail::cuda {

void gemm(const GemmProblem& /*problem*/, const Context& /*context*/) {
  throw DeviceError("this build has no GPU kernels");
}

}  // namespace wootz::detail::cuda
