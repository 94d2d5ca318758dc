#include "wootz/attention.h"

#include <deque>

#include "bindings.h"
#include "device_code.h"
#include "options.h"
#include "wootz/error.h"

namespace wootz::python {
namespace {

View new_lse(Call& call, const Dims& result) {
  return call.output({result[0], result[1], result[2]}, DType::float32, nb::none(), nb::none());
}

nb::object call_attention(nb::handle q_array, nb::handle k_array, nb::handle v_array,
                          nb::handle scale, nb::handle mask, nb::handle sinks, nb::handle window,
                          nb::handle softcap, nb::handle kv_lengths, nb::handle page_table,
                          nb::handle return_lse, nb::handle out, nb::handle out_dtype,
                          nb::handle precision, nb::handle stream, nb::handle score_mod) {
  const char* op = "scaled_dot_product_attention";
  const bool causal = parse_causal(op, mask);
  const bool returns_lse = parse_flag({op, "return_lse"}, return_lse);
  FunctionArgument function;
  Call call(op, stream);
  const ConstView q = call.input("q", q_array);
  const ConstView k = call.input("k", k_array);
  const ConstView v = call.input("v", v_array);
  AttentionOptions options{.scale = parse_optional_number({op, "scale"}, scale),
                           .causal = causal,
                           .mask = causal ? std::nullopt : call.optional_input("mask", mask),
                           .sinks = call.optional_input("sinks", sinks),
                           .window = parse_window(op, window),
                           .softcap = parse_optional_number({op, "softcap"}, softcap),
                           .kv_lengths = call.optional_input("kv_lengths", kv_lengths),
                           .page_table = call.optional_input("page_table", page_table),
                           .precision = parse_precision(op, precision),
                           .score_mod = function.parse(call, {op, "score_mod"}, score_mod)};
  const Dims shape = scaled_dot_product_attention_shape(q, k, v, options);
  const DType dtype = promote(q.dtype, promote(k.dtype, v.dtype));
  const View result = call.output(shape, dtype, out, out_dtype);
  if (returns_lse) options.lse = new_lse(call, shape);
  return call.run([&](const Context& context) {
    scaled_dot_product_attention(q, k, v, result, options, context);
  });
}

nb::object call_merge_attention(nb::handle outputs, nb::handle lses, nb::handle out,
                                nb::handle out_dtype, nb::handle precision, nb::handle stream) {
  const char* op = "merge_attention";
  parse_precision(op, precision);  // There is no product for it to change.
  const nb::tuple output_arrays = parse_arrays({op, "outputs"}, outputs);
  const nb::tuple lse_arrays = parse_arrays({op, "lses"}, lses);
  if (output_arrays.size() != lse_arrays.size()) {
    throw ValueError(Name{op, "outputs"}.text() + " has length " +
                     std::to_string(output_arrays.size()) + " but lses has length " +
                     std::to_string(lse_arrays.size()) + "; pass an lse for each output");
  }
  std::deque<std::string> names;  // The call keeps pointers to them.
  Call call(op, stream);
  const auto input = [&](const char* sequence, const nb::tuple& arrays, std::size_t i) {
    return call.input(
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
  const View result = call.output(shape, dtype, out, out_dtype);
  const MergeAttentionOptions options{.lse = new_lse(call, shape)};
  return call.run(
      [&](const Context& context) { merge_attention(parts, result, options, context); });
}

}  // namespace

// The signatures that users see are in wootz/_attention.py.
void bind_attention(nb::module_& module) {
  define_with_function(module, "scaled_dot_product_attention", call_attention);
  define(module, "merge_attention", call_merge_attention);
}

}  // namespace wootz::python
