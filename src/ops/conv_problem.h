#pragma once

#include <array>
#include <optional>

#include "wootz/activation.h"
#include "wootz/view.h"

namespace wootz::detail {

/// One spatial axis. Tap `t` of output `o` reads the position `origin + o * stride + t * dilation`.
/// Sample `i` of the input lies at `i * spacing`, and all other positions hold zeros.
struct ConvAxis {
  std::int64_t input = 1;
  std::int64_t output = 1;
  std::int64_t taps = 1;
  std::int64_t stride = 1;    ///< Positive. In a phase, 1 if there is one output.
  std::int64_t dilation = 1;  ///< Positive. In a phase, 1 if there is at most one tap.
  std::int64_t spacing = 1;   ///< Positive. In a phase, 1.
  std::int64_t origin = 0;
  std::int64_t input_stride = 0;
  std::int64_t weight_stride = 0;  ///< Flipping negates it.
  std::int64_t out_stride = 0;

  /// From a window's first position to its last. Always inlined, for the CPU's objects of each
  /// instruction set.
  [[gnu::always_inline]] std::int64_t reach() const { return (taps - 1) * dilation; }
  bool operator==(const ConvAxis&) const = default;
};

/// An array without its spatial axes. Strides count elements, have any sign, and are 0 on axes of
/// one element.
struct ConvArray {
  void* data = nullptr;
  DType dtype = DType::float32;
  std::int64_t outer_stride = 0;  ///< Between images, or between the filters of a group.
  std::int64_t channel_stride = 0;

  bool operator==(const ConvArray&) const = default;
};

/// A checked cross-correlation. `out` is not empty and overlaps no input, but `channels` and an
/// axis's `input` or `taps` may be 0. ops/conv_phases.h cuts it into problems without spacing.
struct ConvProblem {
  Device device = {};
  std::int64_t batch = 0;
  std::int64_t groups = 1;
  std::int64_t channels = 0;          ///< Of a group.
  std::int64_t filters = 0;           ///< Of a group.
  std::array<ConvAxis, 3> axes = {};  ///< Outermost first. A call with fewer uses the last ones.
  ConvArray input = {};               ///< The types of `input` and `weight` may differ.
  ConvArray weight = {};
  std::int64_t weight_group_stride = 0;  ///< 0 with one group.
  ConvArray out = {};
  ConvArray bias = {};  ///< Absent if `data` is null.
  Activation activation = Activation::none;
  Precision precision = Precision::float32;

  std::int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }
  std::int64_t pixels() const { return batch * axes[0].output * axes[1].output * axes[2].output; }
  std::int64_t samples() const { return batch * axes[0].input * axes[1].input * axes[2].input; }
  bool has_terms() const { return taps() * channels > 0 && samples() > 0; }
  bool has_spacing() const {
    return axes[0].spacing > 1 || axes[1].spacing > 1 || axes[2].spacing > 1;
  }
  bool operator==(const ConvProblem&) const = default;
};

/// A phase that is solved for its `weight`: each element becomes the sum over all outputs of `out`
/// times the sample that its tap reads there. `weight` is not empty, but `batch` may be 0.
struct WeightGradientProblem : ConvProblem {
  bool operator==(const WeightGradientProblem&) const = default;
};

/// An array with the strides of its spatial axes.
struct StridedConvArray {
  ConvArray array = {};
  std::array<std::int64_t, 3> strides = {};
};

/// A checked backward pass. A gradient that is not wanted, or is empty, has null data, but not all
/// are so. ops/conv_backward.h derives its parts.
struct ConvBackwardProblem {
  ConvProblem forward = {};  ///< Its `out` is the result's gradient, which may be empty.
  StridedConvArray d_input = {};
  StridedConvArray d_weight = {};  ///< Flipped as the weight is.
  ConvArray d_bias = {};
};

/// The last position that any window reads. It may lie in the padding.
inline std::int64_t last_sample(const ConvAxis& axis) {
  return axis.origin + (axis.output - 1) * axis.stride + axis.reach();
}

inline bool is_padded(const ConvAxis& axis) {
  return axis.origin < 0 || last_sample(axis) >= axis.input;
}

/// A value for the images or filters, and then a member of each axis.
inline Dims along_axes(std::int64_t outer, const ConvProblem& problem,
                       std::int64_t ConvAxis::*member) {
  return {outer, problem.axes[0].*member, problem.axes[1].*member, problem.axes[2].*member};
}

/// From an array whose `outer_stride` leads through the filters of all groups.
inline void set_weight(ConvProblem& problem, const StridedConvArray& weight) {
  problem.weight = weight.array;
  problem.weight_group_stride =
      problem.groups > 1 ? problem.filters * weight.array.outer_stride : 0;
  if (problem.filters == 1) problem.weight.outer_stride = 0;
  for (int i = 0; i < 3; ++i) problem.axes[i].weight_stride = weight.strides[i];
}

/// The stride that leads through the filters of all groups, if one does.
inline std::optional<std::int64_t> filter_stride(const ConvProblem& problem) {
  if (problem.filters == 1) return problem.weight_group_stride;
  const std::int64_t stride = problem.weight.outer_stride;
  if (problem.groups > 1 && problem.weight_group_stride != problem.filters * stride) return {};
  return stride;
}

inline void move(ConvArray& array, std::int64_t offset) {
  array.data = static_cast<char*>(array.data) + offset * size_of(array.dtype);
}

}  // namespace wootz::detail
