#pragma once

namespace wootz::python {

/// Whether this thread is inside `wootz.batch_invariant()`.
inline thread_local bool thread_is_batch_invariant = false;

}  // namespace wootz::python
