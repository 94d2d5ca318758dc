#pragma once

// How a convolution's product reaches a result that is not a plain matrix.

#include "cuda/conv/packed.h"
#include "cuda/conv/sums.h"

namespace wootz::detail::cuda {

/// Whether the result's rows and columns lie so that only a PlacingEpilogue stores them well.
bool needs_placing(const Packed& packed, const ConvPlan& plan);

Part placing_epilogue(const Packed& packed, const ConvPlan& plan);

/// Its PartNeeds::own_store_ratio.
double store_ratio_of(const Packed& packed, const ConvPlan& plan);

/// The result's axes, as the parts of a split K have them.
PlacedSums split_sums(const Packed& packed, const kernels::StridedArray& parts, int splits);

}  // namespace wootz::detail::cuda
