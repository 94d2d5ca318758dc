#include "wootz/conv.h"

#include "invocation.h"

namespace wootz::python {
namespace {

ConvOptions plain_geometry(Invocation& call) {
  return {.stride = parse_per_axis(call["stride"]),
          .padding = parse_per_axis(call["padding"]),
          .dilation = parse_per_axis(call["dilation"])};
}

ConvTransposeOptions transposed_geometry(Invocation& call) {
  return {.stride = parse_per_axis(call["stride"]),
          .padding = parse_per_axis(call["padding"]),
          .dilation = parse_per_axis(call["dilation"]),
          .output_padding = parse_per_axis(call["output_padding"])};
}

ConvGeneralOptions general_geometry(Invocation& call) {
  const auto [lows, highs] = parse_padding(call["padding"]);
  return {.stride = parse_per_axis(call["stride"]),
          .padding = lows,
          .padding_high = highs,
          .kernel_dilation = parse_per_axis(call["kernel_dilation"]),
          .input_dilation = parse_per_axis(call["input_dilation"]),
          .flip = parse_flag(call["flip"])};
}

template <class Options>
Options with_shared_options(Invocation& call, Options options) {
  options.groups = parse_integer(call["groups"]);
  options.activation = parse_activation(call["activation"]);
  options.precision = parse_precision(call["precision"]);
  return options;
}

template <auto Geometry, auto Shape, auto Convolve>
nb::object call_conv(Invocation& call) {
  auto options = with_shared_options(call, Geometry(call));
  const ConstView input = call.input("input");
  const ConstView weight = call.input("weight");
  options.bias = call.optional_input("bias");
  const View result =
      call.output(Shape(input, weight, options), promote(input.dtype, weight.dtype));
  return call.run(
      [&](const Context& context) { Convolve(input, weight, result, options, context); });
}

/// Writes the gradients into the arrays that it is given for them.
nb::object call_conv_general_backward(Invocation& call) {
  ConvGeneralOptions options = with_shared_options(call, general_geometry(call));
  const ConstView input = call.input("input");
  const ConstView weight = call.input("weight");
  options.bias = call.optional_input("bias");
  const ConstView d_out = call.input("d_output");
  const ConvGradients gradients{call.optional_output("d_input"), call.optional_output("d_weight"),
                                call.optional_output("d_bias")};
  return call.run([&](const Context& context) {
    conv_general_backward(input, weight, d_out, gradients, options, context);
  });
}

}  // namespace

void add_convolutions() {
  add_operator("conv1d", call_conv<plain_geometry, conv1d_shape, conv1d>);
  add_operator("conv2d", call_conv<plain_geometry, conv2d_shape, conv2d>);
  add_operator("conv3d", call_conv<plain_geometry, conv3d_shape, conv3d>);
  add_operator("conv_transpose1d",
               call_conv<transposed_geometry, conv_transpose1d_shape, conv_transpose1d>);
  add_operator("conv_transpose2d",
               call_conv<transposed_geometry, conv_transpose2d_shape, conv_transpose2d>);
  add_operator("conv_transpose3d",
               call_conv<transposed_geometry, conv_transpose3d_shape, conv_transpose3d>);
  add_operator("conv_general", call_conv<general_geometry, conv_general_shape, conv_general>);
  add_operator("conv_general_backward", call_conv_general_backward);
}

}  // namespace wootz::python
