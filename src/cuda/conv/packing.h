#pragma once

// Copies of images and of filters, in the forms that the main kernels read.

#include "cuda/conv/phases.h"
#include "cuda/planning/queue.h"

namespace wootz::detail::cuda {

/// What a run of channels becomes in a copy.
struct PackedRun {
  DType element;
  std::int64_t padded;
  bool makes_pieces = false;

  std::int64_t stored() const { return makes_pieces ? 3 * padded : padded; }
  /// The channels that a thread takes at a time.
  int unit() const { return padded == 1 ? 1 : size_of(element) == 4 || padded == 4 ? 4 : 8; }
};

/// A dense copy of images with their channels last, by kernels::PackChannels.
class ImagePacking {
 public:
  /// These point the problem at the copy, whose data is null until `launch` has given it.
  static ImagePacking of_input(ConvProblem& problem, std::int64_t groups, PackedRun run);
  static ImagePacking of_out(ConvProblem& problem, std::int64_t groups, PackedRun run);

  std::size_t bytes() const;
  double microseconds(const GpuProperties& gpu) const;
  void* launch(Queue& queue) const;

 private:
  ImagePacking(const ConvArray& from, const Dims& shape, const Dims& strides, std::int64_t groups,
               std::int64_t channels, PackedRun run)
      : from_(from),
        shape_(shape),
        strides_(strides),
        groups_(groups),
        channels_(channels),
        run_(run) {}

  Dims stored_strides() const;
  void point_at_copy(ConvProblem& problem, ConvArray& array, std::int64_t ConvAxis::*stride) const;

  ConvArray from_;
  Dims shape_;    ///< Images, and then the spatial axes.
  Dims strides_;  ///< Of those axes in `from_`.
  std::int64_t groups_;
  std::int64_t channels_;  ///< Of a group.
  PackedRun run_;
};

/// A copy of a weight by kernels::PackFilters: for each column, a run for each sample of a window.
struct FilterPacking {
  ConvProblem given;
  Phases phases;
  int joined;  ///< Groups that share a run.
  PackedRun run;

  std::int64_t columns() const {
    return given.groups * given.filters * phases.folded * phases.separate;
  }
  /// Runs of one channel lie the other way round, so that neighbouring threads read neighbours.
  bool is_depthwise() const { return run.padded == 1; }
  /// From one column to the next or, if depthwise, from one sample.
  std::int64_t pitch() const;
  std::size_t bytes() const;
  double microseconds(const GpuProperties& gpu) const;
  void* launch(Queue& queue) const;
};

}  // namespace wootz::detail::cuda
