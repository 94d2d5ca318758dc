#pragma once

#include "cpu/kernels.h"

namespace wootz::detail::cpu {

/// Line-aligned memory that is the calling thread's until it next asks. Throws std::bad_alloc.
/// The largest block so far is kept, because fresh pages can cost more than the product.
float* scratch(Index words);

}  // namespace wootz::detail::cpu
