#pragma once

#include "wootz/context.h"

namespace wootz::detail {

/// Whether the call, or the environment of the process, asks for it.
bool is_batch_invariant(const Context& context);

}  // namespace wootz::detail
