#pragma once

// The counter of a kernels::TileQueue, where no earlier kernel of the call clears one.

#include "cuda/planning/queue.h"

namespace wootz::detail::cuda {

/// With fixed turns, a persistent kernel takes twice as long if another stream's kernel holds even
/// a few multiprocessors, as NCCL's do. A counter costs about a microsecond, so short kernels go
/// without. `least_microseconds` is the time at the card's limits.
bool is_worth_a_counter(double rounds, double least_microseconds);

uint32* cleared_counter(Queue& queue);

}  // namespace wootz::detail::cuda
