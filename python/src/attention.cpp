#include "wootz/attention.h"

#include <deque>

#include "invocation.h"
#include "wootz/error.h"

namespace wootz::python {
namespace {

View new_lse(Call& call, const Dims& result) {
  return call.output({result[0], result[1], result[2]}, DType::float32, nb::none(), nb::none());
}

nb::object call_attention(Invocation& call) {
  const bool causal = parse_causal(call["mask"]);
  const bool returns_lse = parse_flag(call["return_lse"]);
  const ConstView q = call.input("q");
  const ConstView k = call.input("k");
  const ConstView v = call.input("v");
  AttentionOptions options{.scale = parse_optional_number(call["scale"]),
                           .causal = causal,
                           .mask = causal ? std::nullopt : call.optional_input("mask"),
                           .sinks = call.optional_input("sinks"),
                           .window = parse_window(call["window"]),
                           .softcap = parse_optional_number(call["softcap"]),
                           .kv_lengths = call.optional_input("kv_lengths"),
                           .page_table = call.optional_input("page_table"),
                           .precision = parse_precision(call["precision"]),
                           .score_mod = call.function("score_mod")};
  const Dims shape = scaled_dot_product_attention_shape(q, k, v, options);
  const View result = call.output(shape, promote(q.dtype, promote(k.dtype, v.dtype)));
  if (returns_lse) options.lse = new_lse(call.call, shape);
  return call.run([&](const Context& context) {
    scaled_dot_product_attention(q, k, v, result, options, context);
  });
}

nb::object call_merge_attention(Invocation& call) {
  parse_precision(call["precision"]);  // There is no product for it to change.
  const nb::tuple output_arrays = parse_arrays(call["outputs"]);
  const nb::tuple lse_arrays = parse_arrays(call["lses"]);
  if (output_arrays.size() != lse_arrays.size()) {
    throw ValueError(call["outputs"].name.text() + " has length " +
                     std::to_string(output_arrays.size()) + " but lses has length " +
                     std::to_string(lse_arrays.size()) + "; pass an lse for each output");
  }
  std::deque<std::string> names;  // The call keeps pointers to them.
  const auto input = [&](const char* sequence, const nb::tuple& arrays, std::size_t i) {
    return call.call.input(
        names.emplace_back(std::string(sequence) + "[" + std::to_string(i) + "]").c_str(),
        arrays[i]);
  };
  std::vector<AttentionPart> parts(output_arrays.size());
  for (std::size_t i = 0; i < parts.size(); ++i) {
    parts[i] = {input("outputs", output_arrays, i), input("lses", lse_arrays, i)};
  }
  const Dims shape = merge_attention_shape(parts);
  DType dtype = parts[0].output.dtype;
  for (const AttentionPart& part : parts) dtype = promote(dtype, part.output.dtype);
  const View result = call.output(shape, dtype);
  const MergeAttentionOptions options{.lse = new_lse(call.call, shape)};
  return call.run(
      [&](const Context& context) { merge_attention(parts, result, options, context); });
}

}  // namespace

void add_attention() {
  add_operator("scaled_dot_product_attention", call_attention);
  add_operator("merge_attention", call_merge_attention);
}

}  // namespace wootz::python
