#pragma once

// The product of the unfolded image, which is never stored, with the filters.

#include "cuda/conv/packed.h"
#include "cuda/gemm/setup.h"

namespace wootz::detail::cuda {

GemmSetup setup_of(const Packed& packed, const ConvPlan& plan, const GpuProperties& gpu);

void enqueue_unfolded(const Packed& packed, const ConvPlan& plan, Queue& queue);

}  // namespace wootz::detail::cuda
