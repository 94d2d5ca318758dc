#pragma once

#include <optional>

#include "cuda/conv/plan.h"
#include "cuda/planning/queue.h"
#include "wootz/kernels/conv/params.h"

namespace wootz::detail::cuda {

/// A dense copy of the images or the filters, by kernels::PackChannels.
struct Packing {
  ConvArray from;
  Dims shape;    ///< Images or filters, and then the spatial axes.
  Dims strides;  ///< Of those axes in `from`.
  DType element;
  bool makes_pieces = false;
  std::int64_t groups = 1;
  std::int64_t channels = 0;  ///< Of a group.
  std::int64_t padded = 0;
  std::int64_t filters = 1;
  int joined = 1;

  /// The elements that a group's channels become.
  std::int64_t stored() const { return makes_pieces ? 3 * padded : padded; }
  Dims stored_strides() const;
  std::size_t bytes() const;
  double microseconds(const GpuProperties& gpu) const;

  Kernel kernel(Queue& queue) const;
  void launch(const Kernel& kernel, void* to, const Queue& queue) const;

  /// Whether a copy of the same array by `other` would be the same.
  bool matches(const Packing& other) const;

 private:
  int unit() const;
};

/// What a plan copies, and the problem that is left for its main kernel.
struct Packed {
  Packed(const ConvProblem& given, const ConvPlan& plan);

  std::optional<Packing> input;
  std::optional<Packing> weight;
  /// Its groups are the joined ones, and its channels count what is stored. A copy has null data.
  ConvProblem problem;
  std::int64_t tap_depth = 0;  ///< The elements of a stored filter for each tap.

 private:
  void pack_for_depthwise();
  void pack_for_product(const ConvPlan& plan);
  void pack_input(DType element, bool makes_pieces, std::int64_t groups, std::int64_t padded);
  bool reads_filters(const ConvPlan& plan, std::int64_t block) const;
};

}  // namespace wootz::detail::cuda
