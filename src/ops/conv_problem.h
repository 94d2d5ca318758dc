#pragma once

#include <array>

#include "wootz/activation.h"
#include "wootz/view.h"

namespace wootz::detail {

/// One spatial axis. Tap `t` of output `o` reads the input at `origin + o * stride + t * dilation`,
/// or zero if that is not from 0 to `input - 1`.
struct ConvAxis {
  std::int64_t input = 1;
  std::int64_t output = 1;
  std::int64_t taps = 1;
  std::int64_t stride = 1;    ///< Positive, and 1 if there is one output.
  std::int64_t dilation = 1;  ///< Positive, and 1 if there is at most one tap.
  std::int64_t origin = 0;
  std::int64_t input_stride = 0;
  std::int64_t weight_stride = 0;  ///< Flipping negates it.
  std::int64_t out_stride = 0;

  bool operator==(const ConvAxis&) const = default;
};

/// An array without its spatial axes. Strides count elements, have any sign, and are 0 on axes of
/// one element.
struct ConvArray {
  void* data = nullptr;
  DType dtype = DType::float32;
  std::int64_t outer_stride = 0;  ///< Between images, or between the weight's filters.
  std::int64_t channel_stride = 0;

  bool operator==(const ConvArray&) const = default;
};

/// A checked cross-correlation without input dilation. `out` is not empty and overlaps no input,
/// but `channels` and an axis's `input` or `taps` may be 0.
///
/// A call with input dilation, and so a transposed one, becomes several of these phases, each with
/// its own outputs and the taps that meet no inserted zero there. All phases have the same `input`,
/// with the same extents, and the same `bias`.
struct ConvProblem {
  Device device = {};
  std::int64_t batch = 0;
  std::int64_t groups = 1;
  std::int64_t channels = 0;          ///< Of a group.
  std::int64_t filters = 0;           ///< Of a group.
  std::array<ConvAxis, 3> axes = {};  ///< Outermost first. A call with fewer uses the last ones.
  ConvArray input = {};               ///< The types of `input` and `weight` may differ.
  ConvArray weight = {};
  ConvArray out = {};
  ConvArray bias = {};  ///< Absent if `data` is null.
  Activation activation = Activation::none;
  Precision precision = Precision::float32;

  std::int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }
  std::int64_t pixels() const { return batch * axes[0].output * axes[1].output * axes[2].output; }
  bool operator==(const ConvProblem&) const = default;
};

/// The last position that any window reads. It may lie in the padding.
inline std::int64_t last_sample(const ConvAxis& axis) {
  return axis.origin + (axis.output - 1) * axis.stride + (axis.taps - 1) * axis.dilation;
}

inline bool is_padded(const ConvAxis& axis) {
  return axis.origin < 0 || last_sample(axis) >= axis.input;
}

/// A value for the images or filters, and then a member of each axis.
inline Dims along_axes(std::int64_t outer, const ConvProblem& problem,
                       std::int64_t ConvAxis::*member) {
  return {outer, problem.axes[0].*member, problem.axes[1].*member, problem.axes[2].*member};
}

inline void move(ConvArray& array, std::int64_t offset) {
  array.data = static_cast<char*>(array.data) + offset * size_of(array.dtype);
}

}  // namespace wootz::detail
