#pragma once

#include "wootz/ptx/types.h"

namespace wootz::kernels {

/// What the backward pass knows of a query. With P = share * exp(S - lse), the gradient of its
/// scores is dS = P * (dP - delta).
struct alignas(16) QueryTerms {
  float lse = 0x1.fffffep127F;  ///< So a query without keys gets weights of 0.
  float delta = 0;
  float share = 0;
  float d_sink = 0;  ///< Its part of the gradient of its head's sink.

  /// `product` is the dot product of its result and that one's gradient.
  WOOTZ_HOST_DEVICE static QueryTerms of(float lse, float product, float d_lse) {
    if (lse < -0x1.fffffep127F) return {};
    return {.lse = lse, .delta = product - d_lse, .share = 1};
  }

  /// A mask as large as a type's lowest value absorbs the scores, and the logarithm of their count.
  /// The keys whose mask equals `lse` then share the weight equally, and must be counted again.
  WOOTZ_HOST_DEVICE bool lost_its_count() const {
    return share != 0 && (lse >= 0x1p28F || lse <= -0x1p28F);
  }
};

}  // namespace wootz::kernels
