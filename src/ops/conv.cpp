#include "ops/conv.h"

namespace wootz {
namespace detail {
namespace {

using std::int64_t;
using std::string;

// Below these limits, no sum of extents and no product of two options overflows.
constexpr int64_t largest_option = (int64_t{1} << 31) - 1;
constexpr int64_t largest_extent = int64_t{1} << 60;

string counted(int64_t count, const char* one, const char* many) {
  return std::to_string(count) + " " + (count == 1 ? one : many);
}

/// The rules of one call. Constructing it checks the arrays.
class ConvChecks {
 public:
  template <class Options>
  ConvChecks(const char* op, int axes, const ConstView& input, const ConstView& weight,
             const Options& options)
      : checks_(op), input_(input), weight_(weight) {
    checks_.float_arrays({{"input", input}, {"weight", weight}});
    check_ranks(axes);
    check_groups(options.groups);
    if (options.bias) check_bias(*options.bias);
    checks_.option(options.activation);
    checks_.option(options.precision);
  }

  /// An option with a value for each axis.
  Dims per_axis(const char* name, const Dims& given, int64_t least = -largest_option) const {
    const auto refuse = [&](const string& advice) {
      checks_.fail(name +
                   (" is " + (given.size() == 1 ? std::to_string(given[0]) : to_string(given))) +
                   "; " + advice);
    };
    if (given.size() != 1 && given.size() != axes_) {
      refuse("input has " + counted(axes_, "spatial axis", "spatial axes") +
             ", so give one value, or one for each");
    }
    Dims values;
    for (int axis = 0; axis < axes_; ++axis) {
      values.push_back(given[given.size() == 1 ? 0 : axis]);
      if (values[axis] < least || values[axis] > largest_option) {
        refuse("use values from " + std::to_string(least) + " to " +
               std::to_string(largest_option));
      }
    }
    return values;
  }

  int64_t input_extent(int axis, const Dims& dilation) const {
    return dilated({"input", input_}, axis, dilation);
  }
  int64_t filter_extent(int axis, const Dims& dilation) const {
    return dilated({"weight", weight_}, axis, dilation);
  }

  [[noreturn]] void fail_along(int axis, const string& message) const {
    checks_.fail(shapes() + "; along axis " + std::to_string(axis + 1) + " " + message);
  }

  /// `options` has a value for each axis.
  ConvCall call(const ConvGeneralOptions& options) const {
    Dims shape{input_.shape[0]};
    for (int axis = 0; axis < axes_; ++axis) {
      const int64_t padded = input_extent(axis, options.input_dilation) + options.padding[axis] +
                             options.padding_high[axis];
      const int64_t filter = filter_extent(axis, options.kernel_dilation);
      if (filter > padded) {
        fail_along(axis, "the filter spans " + std::to_string(filter) +
                             " but the padded input only " + std::to_string(padded) +
                             ", so use more padding or a smaller filter");
      }
      shape.push_back((padded - filter) / options.stride[axis] + 1);
    }
    shape.push_back(weight_.shape[0]);
    checks_.size("the result", shape);
    return {checks_, input_, weight_, options, shape};
  }

 private:
  string shapes() const { return describe_shapes({"input", input_}, {"weight", weight_}); }

  void check_ranks(int axes) const {
    const bool fits = axes == any_axes ? axes_ >= 1 && axes_ <= 3 : axes_ == axes;
    if (fits && weight_.shape.size() == input_.shape.size()) return;
    static constexpr std::array spatial{"...", "L", "H, W", "D, H, W"};
    checks_.fail(shapes() + "; they must be (N, " + spatial[axes] + ", C) and (O, " +
                 spatial[axes] + ", C / groups)" +
                 (axes == any_axes ? ", both with the same 1 to 3 spatial axes" : ""));
  }

  void check_groups(int64_t groups) const {
    const auto refuse = [&](const string& advice) {
      checks_.fail(shapes() + ", and groups is " + std::to_string(groups) + "; " + advice);
    };
    if (groups < 1) checks_.fail("groups is " + std::to_string(groups) + "; use 1 or more");
    const int64_t channels = input_.shape[axes_ + 1];
    if (channels % groups != 0 || weight_.shape[0] % groups != 0) {
      refuse("groups must divide both the " + counted(channels, "channel", "channels") +
             " and the " + counted(weight_.shape[0], "filter", "filters"));
    }
    if (weight_.shape[axes_ + 1] != channels / groups) {
      refuse("channels come last, so the last axis of weight must be " +
             std::to_string(channels / groups));
    }
  }

  void check_bias(const ConstView& bias) const {
    checks_.float_arrays({{"input", input_}, {"bias", bias}});
    if (const Dims shape{weight_.shape[0]}; bias.shape != shape) {
      checks_.refuse_shape({"bias", bias},
                           "it must be " + to_string(shape) + ", a value for each filter");
    }
  }

  /// From the first element of a spatial axis to its last, when they are `dilation` apart.
  int64_t dilated(const Argument& array, int axis, const Dims& dilation) const {
    const int64_t count = array.view.shape[axis + 1];
    if (count == 0) return 0;
    if (count - 1 > largest_extent / dilation[axis]) {
      fail_along(axis, string("the dilated ") + array.name + " is past the limit of 2^60 elements");
    }
    return (count - 1) * dilation[axis] + 1;
  }

  Checks checks_;
  const ConstView& input_;
  const ConstView& weight_;
  int axes_ = input_.shape.size() - 2;
};

}  // namespace

ConvCall conv_call(int axes, const ConstView& input, const ConstView& weight,
                   const ConvOptions& options) {
  static constexpr std::array names{"conv_backward", "conv1d", "conv2d", "conv3d"};
  const ConvChecks checks(names.at(axes), axes, input, weight, options);
  const Dims padding = checks.per_axis("padding", options.padding);
  return checks.call({.stride = checks.per_axis("stride", options.stride, 1),
                      .padding = padding,
                      .padding_high = padding,
                      .kernel_dilation = checks.per_axis("dilation", options.dilation, 1),
                      .input_dilation = checks.per_axis("input_dilation", {1}),
                      .groups = options.groups,
                      .bias = options.bias,
                      .activation = options.activation,
                      .precision = options.precision});
}

ConvCall conv_call(int axes, const ConstView& input, const ConstView& weight,
                   const ConvTransposeOptions& options) {
  static constexpr std::array names{"conv_transpose_backward", "conv_transpose1d",
                                    "conv_transpose2d", "conv_transpose3d"};
  const ConvChecks checks(names.at(axes), axes, input, weight, options);
  const Dims padding = checks.per_axis("padding", options.padding);
  const Dims output_padding = checks.per_axis("output_padding", options.output_padding, 0);
  ConvGeneralOptions general{.stride = checks.per_axis("stride", {1}),
                             .padding = {},
                             .kernel_dilation = checks.per_axis("dilation", options.dilation, 1),
                             .input_dilation = checks.per_axis("stride", options.stride, 1),
                             .groups = options.groups,
                             .flip = true,
                             .bias = options.bias,
                             .activation = options.activation,
                             .precision = options.precision};
  for (int axis = 0; axis < padding.size(); ++axis) {
    const int64_t reach = checks.filter_extent(axis, general.kernel_dilation) - 1;
    const int64_t outputs =
        checks.input_extent(axis, general.input_dilation) + reach + output_padding[axis];
    if (outputs <= 2 * padding[axis]) {
      checks.fail_along(axis, "a padding of " + std::to_string(padding[axis]) +
                                  " on both sides leaves none of the " + std::to_string(outputs) +
                                  " outputs, so use less padding");
    }
    general.padding.push_back(reach - padding[axis]);
    general.padding_high.push_back(reach - padding[axis] + output_padding[axis]);
  }
  return checks.call(general);
}

ConvCall conv_call(const ConstView& input, const ConstView& weight,
                   const ConvGeneralOptions& options, const char* name) {
  const ConvChecks checks(name, any_axes, input, weight, options);
  ConvGeneralOptions full = options;
  full.stride = checks.per_axis("stride", options.stride, 1);
  full.padding = checks.per_axis("padding", options.padding);
  full.padding_high = options.padding_high.empty()
                          ? full.padding
                          : checks.per_axis("the high padding", options.padding_high);
  full.kernel_dilation = checks.per_axis("kernel_dilation", options.kernel_dilation, 1);
  full.input_dilation = checks.per_axis("input_dilation", options.input_dilation, 1);
  return checks.call(full);
}

}  // namespace detail

Dims conv1d_shape(const ConstView& input, const ConstView& weight, const ConvOptions& options) {
  return detail::conv_call(1, input, weight, options).shape;
}

Dims conv2d_shape(const ConstView& input, const ConstView& weight, const ConvOptions& options) {
  return detail::conv_call(2, input, weight, options).shape;
}

Dims conv3d_shape(const ConstView& input, const ConstView& weight, const ConvOptions& options) {
  return detail::conv_call(3, input, weight, options).shape;
}

Dims conv_transpose1d_shape(const ConstView& input, const ConstView& weight,
                            const ConvTransposeOptions& options) {
  return detail::conv_call(1, input, weight, options).shape;
}

Dims conv_transpose2d_shape(const ConstView& input, const ConstView& weight,
                            const ConvTransposeOptions& options) {
  return detail::conv_call(2, input, weight, options).shape;
}

Dims conv_transpose3d_shape(const ConstView& input, const ConstView& weight,
                            const ConvTransposeOptions& options) {
  return detail::conv_call(3, input, weight, options).shape;
}

Dims conv_general_shape(const ConstView& input, const ConstView& weight,
                        const ConvGeneralOptions& options) {
  return detail::conv_call(input, weight, options).shape;
}

}  // namespace wootz
