#pragma once

#include "cpu/tiled_product.h"

namespace wootz::detail::cpu {

/// Whether the plan's tiles are large and deep enough for `multiply_shared_tiles`.
bool may_share_tiles(const Plan& plan);

/// Multiplies all tiles of a plain product. Cores differ in speed, above all where two threads
/// share one, so a worker that is behind hands half of its tile to one that has run out of tasks.
/// No bit of the result depends on that.
void multiply_shared_tiles(const TiledProduct& product, const Plan& plan, float* partial,
                           float* workspaces);

}  // namespace wootz::detail::cpu
