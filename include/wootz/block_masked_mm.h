#pragma once

#include <optional>

#include "wootz/matmul.h"

namespace wootz {

/// A mask has one value per block, and broadcasts to the result's batch followed by the block
/// counts of its array, rounded up. A boolean mask keeps or drops a block, and any other multiplies
/// it.
struct BlockMaskedMmOptions {
  int block_size = 64;  ///< 32, 64 or 128
  std::optional<ConstView> mask_out = {};
  std::optional<ConstView> mask_lhs = {};
  std::optional<ConstView> mask_rhs = {};
  Precision precision = Precision::float32;
};

/// out = mask_out * ((mask_lhs * a) @ (mask_rhs * b)). What lies under a false or zero block of an
/// operand never reaches the result, and a dropped block of the result is exactly zero.
void block_masked_mm(const ConstView& a, const ConstView& b, const View& out,
                     const BlockMaskedMmOptions& options = {}, const Context& context = {});

/// The result's shape. This checks all of the inputs but their values.
Dims block_masked_mm_shape(const ConstView& a, const ConstView& b,
                           const BlockMaskedMmOptions& options = {});

}  // namespace wootz
