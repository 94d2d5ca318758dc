#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "aten/memory_format.h"
#include "aten/operators.h"
#include "wootz/conv.h"

namespace wootz::python::aten {
namespace {

// From the input on. A backward pass has the result's gradient before these.
enum Argument : std::size_t {
  input_argument,
  weight_argument,
  bias_argument,
  stride_argument,
  padding_argument,
  dilation_argument,
  transposed_argument,
  output_padding_argument,
  groups_argument,
  output_mask_argument
};

Dims second_to_last(Dims dims) {
  for (int axis = 2; axis < dims.size(); ++axis) std::swap(dims[axis - 1], dims[axis]);
  return dims;
}

Dims last_to_second(const Dims& dims) {
  Dims moved{dims[0], dims[dims.size() - 1]};
  for (int axis = 1; axis + 1 < dims.size(); ++axis) moved.push_back(dims[axis]);
  return moved;
}

View with_channels_last(View x) {
  x.shape = second_to_last(x.shape);
  x.strides = second_to_last(x.strides);
  return x;
}

Dims integers(Request& request, std::size_t position, int axes) {
  const nb::handle list = request.argument(position);
  const auto count = static_cast<int>(nb::len(list));
  Dims values;
  if (!request.require(count == 1 || count == axes, odd_arguments)) return values;
  for (int axis = 0; axis < axes; ++axis) {
    values.push_back(nb::cast<std::int64_t>(list[count == 1 ? 0 : axis]));
  }
  return values;
}

// Wootz also crops, and pads a result by any amount.
bool pytorch_allows(const ConvTransposeOptions& options, bool transposed) {
  for (int axis = 0; axis < options.padding.size(); ++axis) {
    const std::int64_t extra = options.output_padding[axis];
    if (options.stride[axis] < 1 || options.padding[axis] < 0 || extra < 0 ||
        extra >= (transposed ? options.stride[axis] : 1)) {
      return false;
    }
  }
  return options.groups > 0;
}

// (C, ..., O / groups) as (O, ..., C / groups), where that needs no copy.
std::optional<View> filters_first(View weight, std::int64_t groups) {
  const int last = weight.shape.size() - 1;
  if (weight.shape[0] == groups && weight.shape[last] == 1) return weight;
  if (groups > 1) return std::nullopt;
  std::swap(weight.shape[0], weight.shape[last]);
  std::swap(weight.strides[0], weight.strides[last]);
  return weight;
}

// By the number of axes: the result's shape, and the operator.
constexpr std::array plain_operators{std::pair{&conv1d_shape, &conv1d},
                                     std::pair{&conv2d_shape, &conv2d},
                                     std::pair{&conv3d_shape, &conv3d}};
constexpr std::array transposed_operators{std::pair{&conv_transpose1d_shape, &conv_transpose1d},
                                          std::pair{&conv_transpose2d_shape, &conv_transpose2d},
                                          std::pair{&conv_transpose3d_shape, &conv_transpose3d}};

/// What both passes take. The views have PyTorch's order of axes.
class Layer {
 public:
  /// Declines the call unless it is usual and Wootz is known to be fast at it.
  Layer(Request& request, bool is_backward) : request_(request), first_(is_backward ? 1 : 0) {
    if (!request.require(axes >= 1 && axes <= 3 && weight.shape.size() == axes + 2 &&
                             input.dtype == weight.dtype,
                         odd_arguments)) {
      return;
    }
    // Without cuDNN, PyTorch convolves with products.
    const bool uses_products = request.on_gpu() && !Torch::get().cudnn_enabled().is(Py_True);
    const Setting setting = request.setting(input.dtype, uses_products ? "matmul" : "conv");
    options = {.stride = integers(request, first_ + stride_argument, axes),
               .padding = integers(request, first_ + padding_argument, axes),
               .dilation = integers(request, first_ + dilation_argument, axes),
               .output_padding = integers(request, first_ + output_padding_argument, axes),
               .groups = nb::cast<std::int64_t>(argument(groups_argument)),
               .precision = setting.precision};
    if (!is_backward && argument(bias_argument)) {
      options.bias = request.aligned_floats(argument(bias_argument));
    }
    if (request.reason() == nullptr &&
        request.require(pytorch_allows(options, transposed) &&
                            weight.shape[0] % options.groups == 0 &&
                            (!options.bias || options.bias->dtype == input.dtype),
                        odd_arguments)) {
      request.require_speed(Convolution{setting});
    }
  }

  nb::handle argument(Argument position) const { return request_.argument(first_ + position); }
  bool wants_gradient(Argument operand) const {
    return nb::cast<bool>(argument(output_mask_argument)[static_cast<int>(operand)]);
  }

  std::int64_t filters() const {
    return transposed ? weight.shape[1] * options.groups : weight.shape[0];
  }

  /// Of the layer itself, or of the convolution that it transposes.
  ConvOptions plain_options() const {
    return {.stride = options.stride,
            .padding = options.padding,
            .dilation = options.dilation,
            .groups = options.groups,
            .bias = options.bias,
            .precision = options.precision};
  }

  /// With its channels last.
  View readable_weight() const {
    return with_channels_last(
        is_aligned(weight) ? weight : request_.aligned_floats(argument(weight_argument)));
  }

  /// In the memory format of PyTorch's results.
  nb::object empty(const Dims& shape) {
    if (!channels_last_) channels_last_ = gives_channels_last(request_, first_, input, weight);
    if (!*channels_last_) return request_.empty(shape, input.dtype);
    return request_.empty(shape, last_to_second(row_major_strides(second_to_last(shape))),
                          input.dtype);
  }

 private:
  Request& request_;
  std::size_t first_;
  std::optional<bool> channels_last_;

 public:
  View input = request_.floats(argument(input_argument));
  View weight = request_.floats(argument(weight_argument));
  int axes = input.shape.size() - 2;
  bool transposed = argument(transposed_argument).is(Py_True);
  ConvTransposeOptions options;
};

template <const auto& operators, class Options>
nb::object forward(Request& request, Layer& layer, const View& weight, const Options& options) {
  const auto& [shape_of, convolve] = operators.at(layer.axes - 1);
  const View input = with_channels_last(layer.input);
  nb::object result = layer.empty(last_to_second(shape_of(input, weight, options)));
  const View out = with_channels_last(request.floats(result));
  request.run([&](const Context& context) { convolve(input, weight, out, options, context); });
  return result;
}

// PyTorch's transposed weight is the weight of the convolution that leads back from the result to
// the input, so neither it nor its gradient is copied.
void transposed_backward(const Layer& layer, const View& input, const View& weight,
                         const View& d_out, const ConvGradients& gradients,
                         const Context& context) {
  // This call also checks the shapes. It reads no weight.
  View unread = weight;
  unread.shape[0] = layer.filters();
  unread.shape[layer.axes + 1] = weight.shape[0] / layer.options.groups;
  for (int axis = 0; axis < unread.strides.size(); ++axis) unread.strides[axis] = 0;
  conv_transpose_backward(input, unread, d_out, {.bias = gradients.bias}, layer.options, context);

  const ConvOptions back = layer.plain_options();
  if (gradients.input) {
    plain_operators.at(layer.axes - 1).second(d_out, weight, *gradients.input, back, context);
  }
  if (gradients.weight) {
    conv_backward(d_out, weight, input, {.weight = gradients.weight}, back, context);
  }
}

}  // namespace

nb::object convolution(Request& request) {
  Layer layer(request, /*is_backward=*/false);
  if (request.reason() != nullptr) return {};
  if (!layer.transposed) {
    return forward<plain_operators>(request, layer, layer.readable_weight(), layer.plain_options());
  }
  const std::int64_t groups = layer.options.groups;
  if (const std::optional<View> weight = filters_first(layer.readable_weight(), groups))
    return forward<transposed_operators>(request, layer, *weight, layer.options);
  const nb::object grouped =
      layer.argument(weight_argument).attr("unflatten")(0, nb::make_tuple(groups, -1));
  const nb::object filters = grouped.attr("transpose")(1, 2).attr("flatten")(0, 1);
  const View weight = with_channels_last(request.aligned_floats(filters));
  return forward<transposed_operators>(request, layer, weight, layer.options);
}

nb::object convolution_backward(Request& request) {
  const View given = request.floats(request.argument(0));
  Layer layer(request, /*is_backward=*/true);
  if (!request.require(given.dtype == layer.input.dtype && given.shape.size() == layer.axes + 2,
                       odd_arguments)) {
    return {};
  }
  nb::list results;
  const auto gradient = [&](Argument operand, const Dims& shape) -> std::optional<View> {
    if (!layer.wants_gradient(operand)) {
      results.append(nb::none());
      return std::nullopt;
    }
    const bool is_bias = operand == bias_argument;
    const nb::object tensor = is_bias ? request.empty(shape, given.dtype) : layer.empty(shape);
    results.append(tensor);
    return is_bias ? request.floats(tensor) : with_channels_last(request.floats(tensor));
  };
  const ConvGradients gradients{gradient(input_argument, layer.input.shape),
                                gradient(weight_argument, layer.weight.shape),
                                gradient(bias_argument, {layer.filters()})};
  const View input = with_channels_last(layer.input);
  const View weight = layer.readable_weight();
  const View d_out = with_channels_last(given);
  request.run([&](const Context& context) {
    if (layer.transposed)
      return transposed_backward(layer, input, weight, d_out, gradients, context);
    conv_backward(input, weight, d_out, gradients, layer.plain_options(), context);
  });
  return nb::tuple(results);
}

}  // namespace wootz::python::aten
