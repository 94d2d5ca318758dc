// The forward pass may have been PyTorch's. In the calls that are taken, its lse differs from
// Wootz's only for a query that sees no key, whose weights are 0 with any.

#include "aten/attention_call.h"
#include "aten/operators.h"

namespace wootz::python::aten {
namespace {

nb::object three_gradients(Request& request, AttentionCall& call, bool heads_inside) {
  if (request.reason() != nullptr) return {};
  return nb::tuple(call.differentiate(request.argument(4), request.argument(5), heads_inside));
}

}  // namespace

nb::object cpu_attention_backward(Request& request) {
  AttentionCall call(request, {.mask = request.keyword("attn_mask"),
                               .dropout = request.argument(6),
                               .causal = request.flag(7),
                               .is_backward = true});
  request.require(!request.on_gpu(), odd_arguments);
  return three_gradients(request, call, /*heads_inside=*/true);
}

nb::object cudnn_attention_backward(Request& request) {
  AttentionCall call(request, {.mask = request.argument(8),
                               .dropout = request.argument(13),
                               .causal = request.flag(14),
                               .is_cudnn = true,
                               .is_backward = true});
  request.require(request.on_gpu() && !request.argument(9), odd_arguments);
  return three_gradients(request, call, /*heads_inside=*/false);
}

nb::object flash_attention_backward(Request& request) {
  AttentionCall call(request, {.dropout = request.argument(10),
                               .causal = request.flag(11),
                               .causal_at_end = true,
                               .is_backward = true});
  request.require(request.on_gpu() && !request.argument(6), odd_arguments);
  return three_gradients(request, call, /*heads_inside=*/false);
}

nb::object efficient_attention_backward(Request& request) {
  AttentionCall call(request, {.mask = request.argument(4),
                               .dropout = request.argument(9),
                               .causal = request.flag(11),
                               .is_backward = true});
  if (!request.require(request.on_gpu(), odd_arguments)) return {};
  nb::list found = call.differentiate(request.argument(5), request.argument(6), true);
  found.append(nb::none());
  return nb::tuple(found);
}

}  // namespace wootz::python::aten
