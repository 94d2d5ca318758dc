#pragma once

#include <memory>

#include "library.h"

namespace wootz::python {

/// NumPy's adapter with shortcuts for ordinary arrays. Null for other adapters.
std::unique_ptr<Library> numpy_library(nb::handle adapter);

}  // namespace wootz::python
