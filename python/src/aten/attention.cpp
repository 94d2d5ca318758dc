#include <algorithm>
#include <cmath>

#include "aten/attention_call.h"
#include "aten/operators.h"

namespace wootz::python::aten {
nb::object cpu_attention(Request& request) {
  const nb::handle mask = request.keyword("attn_mask");
  AttentionCall call(request,
                     {.mask = mask, .dropout = request.argument(3), .causal = request.flag(4)});
  if (request.reason() != nullptr ||
      !request.require(!request.on_gpu() && call.keeps_head_size(), odd_arguments)) {
    return {};
  }
  const nb::object out = call.output_like_query();
  const nb::object lse =
      request.empty({call.batch(), call.heads(), call.queries()},
                    {call.queries() * call.heads(), 1, call.heads()}, DType::float32);
  if (call.run(out, lse) && mask) {
    // The backward pass subtracts it, and expects 0 for a query that sees no key.
    const View all = request.floats(lse);
    std::ranges::replace(std::span(static_cast<float*>(all.data), element_count(all.shape)),
                         -INFINITY, 0.0F);
  }
  return nb::make_tuple(out, lse);
}

nb::object cudnn_attention(Request& request) {
  const bool needs_lse = request.flag(4);
  AttentionCall call(request, {.mask = request.argument(3),
                               .dropout = request.argument(5),
                               .causal = request.flag(6),
                               .needs_lse = needs_lse,
                               .is_cudnn = true});
  if (!request.require(request.on_gpu() && call.dtype() != DType::float32 && !request.flag(7),
                       odd_arguments)) {
    return {};
  }
  const nb::object out = call.output_in_query_order();
  const nb::object lse =
      needs_lse ? request.empty({call.batch(), call.heads(), call.queries(), 1}, DType::float32)
                : nb::none();
  call.run(out, lse);
  return nb::make_tuple(out, lse, nb::none(), nb::none(), call.queries(), call.keys(),
                        request.empty({}, DType::int64), request.empty({}, DType::int64),
                        nb::none());
}

nb::object efficient_attention(Request& request) {
  const bool needs_lse = request.flag(4);
  AttentionCall call(request, {.mask = request.argument(3),
                               .dropout = request.argument(5),
                               .causal = request.flag(6),
                               .needs_lse = needs_lse});
  if (!request.require(request.on_gpu(), odd_arguments)) return {};
  const nb::object out = call.output_with_heads_inside();
  const std::int64_t padded = needs_lse ? (call.queries() + 31) / 32 * 32 : 0;
  const nb::object lse = request.empty({call.batch(), call.heads(), padded}, DType::float32);
  // The backward pass reads the padding.
  if (padded > call.queries()) lse.attr("fill_")(INFINITY);
  call.run(out, needs_lse ? lse : nb::none());
  const auto unused_seed = [] { return Torch::get().empty({}, {}, DType::int64, Device::cpu()); };
  return nb::make_tuple(out, lse, unused_seed(), unused_seed());
}

nb::object flash_attention(Request& request) {
  AttentionCall call(
      request, {.dropout = request.argument(3), .causal = request.flag(4), .causal_at_end = true});
  if (request.reason() != nullptr ||
      !request.require(request.on_gpu() && call.dtype() != DType::float32 &&
                           call.keeps_head_size() && !request.flag(5),
                       odd_arguments)) {
    return {};
  }
  const nb::object out = call.output_like_query();
  const nb::object lse =
      request.empty({call.batch(), call.heads(), call.queries()}, DType::float32);
  call.run(out, lse);
  return nb::make_tuple(out, lse, nb::none(), nb::none(), call.queries(), call.keys(),
                        request.empty({2}, DType::uint64), request.empty({}, DType::uint64),
                        request.empty({0}, call.dtype()));
}

}  // namespace wootz::python::aten
