#include "invocation.h"
#include "wootz/expert_layer.h"

namespace wootz::python {
namespace {

ExpertInputs expert_inputs(Invocation& call) {
  const QuantizationMode mode = parse_quantization_mode(call["mode"]);
  return {call.input("x"),
          call.input("ids"),
          call.input("shares"),
          {call.input("up"), call.optional_input("up_bias"), call.optional_input("up_scales"),
           call.optional_input("up_offsets"), mode, call.optional_input("up_global_scale")},
          {call.input("down"), call.optional_input("down_bias"), call.optional_input("down_scales"),
           call.optional_input("down_offsets"), mode, call.optional_input("down_global_scale")}};
}

ExpertLayerOptions expert_options(Invocation& call) {
  return {.gate = {parse_gate_layout(call["gate"]), parse_activation(call["activation"]),
                   parse_optional_number(call["limit"]).value_or(Gate{}.limit),
                   parse_number(call["sharpness"]), parse_number(call["value_offset"])},
          .quantizes_activations = parse_flag(call["quantize_activations"]),
          .precision = parse_precision(call["precision"])};
}

nb::object call_expert_layer(Invocation& call) {
  const ExpertInputs inputs = expert_inputs(call);
  ExpertLayerOptions options = expert_options(call);
  const DType dtype = expert_layer_dtype(inputs);
  const View result = call.output(expert_layer_shape(inputs, options), dtype);
  if (parse_flag(call["return_projections"])) {
    const Dims shape{inputs.ids.shape[0], inputs.ids.shape[1], inputs.up.w.shape[1]};
    options.projections = call.new_output(shape, dtype);
  }
  return call.run([&](const Context& context) { expert_layer(inputs, result, options, context); });
}

/// Writes the gradients into the arrays that it is given for them.
nb::object call_expert_layer_backward(Invocation& call) {
  const ExpertInputs inputs = expert_inputs(call);
  const ExpertLayerOptions options = expert_options(call);
  const ConstView projections = call.input("projections");
  const ConstView d_out = call.input("d_output");
  const ExpertGradients gradients{
      call.optional_output("d_x"),       call.optional_output("d_shares"),
      call.optional_output("d_up"),      call.optional_output("d_down"),
      call.optional_output("d_up_bias"), call.optional_output("d_down_bias")};
  return call.run([&](const Context& context) {
    expert_layer_backward(inputs, projections, d_out, gradients, options, context);
  });
}

}  // namespace

void add_experts() {
  add_operator("expert_layer", call_expert_layer);
  add_operator("expert_layer_backward", call_expert_layer_backward);
}

}  // namespace wootz::python
