#pragma once

#include "wootz/view.h"

namespace wootz::detail {

// Both answers are exact, so that interleaved slices of one buffer are accepted. The question is
// NP-hard, so strides contrived to outlast a short search count as overlapping.

/// Whether two different indices of the view reach the same element.
bool overlaps_itself(const ConstView& view);

/// Whether some byte belongs to both views.
bool share_memory(const ConstView& x, const ConstView& y);

}  // namespace wootz::detail
