#pragma once

#include <memory>

#include "library.h"

namespace wootz::python {

/// PyTorch's adapter with shortcuts for ordinary tensors, which keep a call as cheap as torch.mm.
/// Null for other adapters, and for a PyTorch without DLPack's table of C functions.
std::unique_ptr<Library> torch_library(nb::handle adapter, nb::handle array);

}  // namespace wootz::python
