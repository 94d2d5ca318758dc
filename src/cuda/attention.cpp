#include "cuda/attention.h"

#include "wootz/error.h"

namespace wootz::detail::cuda {

void attention(const AttentionProblem& /*problem*/, const Context& /*context*/) {
  throw DeviceError("scaled_dot_product_attention: there is no GPU back end yet");
}

void merge_attention(const MergeProblem& /*problem*/, const Context& /*context*/) {
  throw DeviceError("merge_attention: there is no GPU back end yet");
}

}  // namespace wootz::detail::cuda
