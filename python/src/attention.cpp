#include "wootz/attention.h"

#include <deque>

#include "invocation.h"
#include "ops/attention_inputs.h"
#include "wootz/error.h"

namespace wootz::python {
namespace {

View new_lse(Invocation& call, const Dims& result) {
  return call.new_output(detail::lse_shape(result), DType::float32);
}

CacheScale parse_cache_scale(Invocation& call, const char* name) {
  const Given scale = call[name];
  if (scale.value.is_none()) return {};
  if (scale.value.is_real()) return {parse_number(scale)};
  return {.per_head = call.input(name)};
}

/// What every call of attention takes, forward or backward.
struct AttentionArguments {
  explicit AttentionArguments(Invocation& call)
      : causal(parse_causal(call["mask"])),
        q(call.input("q")),
        k(call.input("k")),
        v(call.input("v")),
        options{.scale = parse_optional_number(call["scale"]),
                .causal = causal,
                .mask = causal ? std::nullopt : call.optional_input("mask"),
                .sinks = call.optional_input("sinks"),
                .window = parse_window(call["window"]),
                .softcap = parse_optional_number(call["softcap"]),
                .kv_lengths = call.optional_input("kv_lengths"),
                .page_table = call.optional_input("page_table"),
                .precision = parse_precision(call["precision"]),
                .dropout = parse_real(call["dropout"]),
                .seed = parse_seed(call["seed"])},
        deterministic(parse_optional_flag(call["deterministic"]).value_or(false)) {
    if (!options.seed) options.seed_array = call.optional_input("seed");
  }

  /// Only the forward pass has them.
  void add_cache_scales(Invocation& call) {
    options.k_scale = parse_cache_scale(call, "k_scale");
    options.v_scale = parse_cache_scale(call, "v_scale");
  }

  /// Also sets the lse, if that is wanted.
  View results(Invocation& call, const Dims& shape) {
    const bool returns_lse = parse_flag(call["return_lse"]);
    DType dtype = q.dtype;
    for (const DType cache : {k.dtype, v.dtype}) {
      if (detail::is_operand(cache)) dtype = promote(dtype, cache);
    }
    const View out = call.output(shape, dtype);
    if (returns_lse) options.lse = new_lse(call, shape);
    return out;
  }

  bool causal;
  ConstView q, k, v;
  AttentionOptions options;
  bool deterministic;
};

nb::object call_attention(Invocation& call) {
  AttentionArguments x(call);
  x.add_cache_scales(call);
  x.options.score_mod = call.function("score_mod");
  const View out = x.results(call, scaled_dot_product_attention_shape(x.q, x.k, x.v, x.options));
  return call.run([&](const Context& context) {
    scaled_dot_product_attention(x.q, x.k, x.v, out, x.options, context);
  });
}

nb::object call_varlen_attention(Invocation& call) {
  AttentionArguments x(call);
  x.add_cache_scales(call);
  const AttentionOffsets offsets{call.input("q_offsets"), call.optional_input("kv_offsets")};
  const View out = x.results(call, varlen_attention_shape(x.q, x.k, x.v, offsets, x.options));
  return call.run([&](const Context& context) {
    varlen_attention(x.q, x.k, x.v, offsets, out, x.options, context);
  });
}

/// Writes the gradients into the arrays that it is given for them.
nb::object call_attention_backward(Invocation& call) {
  const AttentionArguments x(call);
  const std::optional<ConstView> q_offsets = call.optional_input("q_offsets");
  const std::optional<ConstView> kv_offsets = call.optional_input("kv_offsets");
  const AttentionResults results{call.input("output"), call.input("lse"), call.input("d_output"),
                                 call.optional_input("d_lse")};
  const auto wanted = [&](const char* name) { return call.optional_output(name); };
  const AttentionGradients gradients{wanted("d_q"),    wanted("d_k"),     wanted("d_v"),
                                     wanted("d_mask"), wanted("d_sinks"), x.deterministic};
  return call.run([&](const Context& context) {
    if (q_offsets) {
      varlen_attention_backward(x.q, x.k, x.v, {*q_offsets, kv_offsets}, results, gradients,
                                x.options, context);
    } else {
      scaled_dot_product_attention_backward(x.q, x.k, x.v, results, gradients, x.options, context);
    }
  });
}

nb::object call_merge_attention(Invocation& call) {
  parse_precision(call["precision"]);  // There is no product for it to change.
  const std::size_t count = count_arrays(call["outputs"]), lse_count = count_arrays(call["lses"]);
  if (count != lse_count) {
    throw ValueError(call["outputs"].name.text() + " has length " + std::to_string(count) +
                     " but lses has length " + std::to_string(lse_count) +
                     "; pass an lse for each output");
  }
  std::deque<std::string> names;  // The call keeps pointers to them.
  const auto input = [&](const char* sequence, std::size_t i) {
    names.push_back(std::string(sequence) + "[" + std::to_string(i) + "]");
    return call.input(names.back().c_str(), call[sequence].value[i]);
  };
  std::vector<AttentionPart> parts(count);
  for (std::size_t i = 0; i < count; ++i) parts[i] = {input("outputs", i), input("lses", i)};
  const Dims shape = merge_attention_shape(parts);
  DType dtype = parts[0].output.dtype;
  for (const AttentionPart& part : parts) dtype = promote(dtype, part.output.dtype);
  const View result = call.output(shape, dtype);
  const MergeAttentionOptions options{.lse = new_lse(call, shape)};
  return call.run(
      [&](const Context& context) { merge_attention(parts, result, options, context); });
}

}  // namespace

void add_attention() {
  add_operator("scaled_dot_product_attention", call_attention);
  add_operator("varlen_attention", call_varlen_attention);
  add_operator("attention_backward", call_attention_backward);
  add_operator("merge_attention", call_merge_attention);
}

}  // namespace wootz::python
