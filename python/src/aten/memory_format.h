#pragma once

#include "aten/request.h"

namespace wootz::python::aten {

/// Whether PyTorch's kernel for this call of `convolution`, or of its backward pass, would put the
/// results' channels last. The input is the argument at `first`.
bool gives_channels_last(const Request& request, std::size_t first, const View& input,
                         const View& weight);

}  // namespace wootz::python::aten
