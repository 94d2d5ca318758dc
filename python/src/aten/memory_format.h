#pragma once

#include "aten/request.h"

namespace wootz::python::aten {

/// Whether PyTorch's kernel for this call of `convolution` would put the result's channels last.
bool gives_channels_last(const Request& request, const View& input, const View& weight);

}  // namespace wootz::python::aten
