#pragma once

#include "cuda/gemm/setup.h"

namespace wootz::detail::cuda {

double estimate_microseconds(const GemmSetup& setup);

}  // namespace wootz::detail::cuda
