// What `torch.nn.attention.varlen` calls, and attention on jagged tensors.

#include "aten/attention_call.h"
#include "aten/operators.h"

namespace wootz::python::aten {
namespace {

/// Where an operator has its arguments. The keys' offsets follow the queries', and the causal flag
/// follows the dropout.
struct VarlenPositions {
  std::size_t q, offsets, dropout;
};

struct VarlenCall {
  VarlenCall(Request& request, VarlenPositions at)
      : q(request.floats(request.argument(at.q))),
        k(request.floats(request.argument(at.q + 1))),
        v(request.floats(request.argument(at.q + 2))),
        offsets{request.view(request.argument(at.offsets)),
                request.view(request.argument(at.offsets + 1))} {
    request.require(request.number(request.argument(at.dropout), 0) == 0, pytorchs_dropout);
    for (const char* name :
         {"seqused_k", "alibi_slopes", "block_table", "num_splits", "grad_logsumexp"}) {
      request.require(!request.keyword(name), odd_arguments);
    }
    if (request.reason() != nullptr ||
        !request.require(request.on_gpu() && is_usual(), odd_arguments)) {
      return;
    }
    const auto side = [&](const char* name) -> std::optional<std::int64_t> {
      std::int64_t size = -1;
      if (const nb::handle given = request.keyword(name)) {
        request.require(nb::try_cast(given, size), odd_arguments);
      }
      return size < 0 ? std::nullopt : std::optional(size);
    };
    options.causal = request.flag(at.dropout + 1);
    options.window = {side("window_size_left"), side("window_size_right")};
    if (const nb::handle scale = request.keyword("scale")) options.scale = request.number(scale, 1);
    const std::int64_t sequences = offsets.q.shape[0] - 1;
    const bool shares_keys = k.shape[1] < q.shape[1];
    request.require_speed(Attention{request.setting(q.dtype, "matmul"), sequences * q.shape[1],
                                    q.shape[0] / sequences, k.shape[0] / sequences, q.shape[2],
                                    shares_keys, /*is_cudnn=*/false, /*is_backward=*/at.q != 0});
  }

  /// As PyTorch's kernel needs it.
  bool is_usual() const {
    const auto is_operand = [&](const View& x) {
      return x.shape.size() == 3 && x.dtype == q.dtype && x.strides[2] == 1;
    };
    const auto are_offsets = [](const ConstView& x) {
      return x.dtype == DType::int32 && x.shape.size() == 1 && x.shape[0] > 1;
    };
    return q.dtype != DType::float32 && is_operand(q) && is_operand(k) && is_operand(v) &&
           k.shape == v.shape && q.shape[2] % 8 == 0 && q.shape[2] <= 256 &&
           are_offsets(offsets.q) && are_offsets(offsets.kv.value_or(offsets.q));
  }

  View q, k, v;
  AttentionOffsets offsets;
  AttentionOptions options;
};

}  // namespace

nb::object packed_attention(Request& request) {
  VarlenCall call(request, {.q = 0, .offsets = 3, .dropout = 7});
  if (!request.require(!request.flag(9), odd_arguments)) return {};
  const nb::object output = Torch::get().empty_like(request.argument(0));
  const nb::object lse = request.empty({call.q.shape[1], call.q.shape[0]}, DType::float32);
  const View out = request.floats(output);
  call.options.lse = request.floats(lse);
  request.run([&](const Context& context) {
    varlen_attention(call.q, call.k, call.v, call.offsets, out, call.options, context);
  });
  return nb::make_tuple(output, lse, request.empty({2}, DType::uint64),
                        request.empty({}, DType::uint64), request.empty({0}, call.q.dtype));
}

nb::object packed_attention_backward(Request& request) {
  const VarlenCall call(request, {.q = 1, .offsets = 6, .dropout = 10});
  if (request.reason() != nullptr) return {};
  const AttentionResults results{request.floats(request.argument(4)),
                                 request.floats(request.argument(5)),
                                 request.readable_gradient(request.argument(0))};
  const auto like = [&](std::size_t operand) {
    return Torch::get().empty_like(request.argument(operand));
  };
  nb::tuple found = nb::make_tuple(like(1), like(2), like(3));
  const AttentionGradients gradients{.q = request.floats(found[0]),
                                     .k = request.floats(found[1]),
                                     .v = request.floats(found[2]),
                                     .deterministic = Torch::get().is_deterministic()};
  request.run([&](const Context& context) {
    varlen_attention_backward(call.q, call.k, call.v, call.offsets, results, gradients,
                              call.options, context);
  });
  return found;
}

}  // namespace wootz::python::aten
