#pragma once

#include "cuda/planning/queue.h"
#include "ops/conv_problem.h"

namespace wootz::detail::cuda {

/// A 2-D layer of few channels, restated so that Hopper's loop has whole K blocks. In a copy of the
/// image, a cell of 16 bytes holds the pixels of one stride along a row, and the cells of a column
/// follow each other. A window's column is then one run, which stands for up to 64 channels.
class Stem {
 public:
  explicit Stem(const ConvProblem& given);

  static bool suits(const ConvProblem& problem);

  /// Of making the copies.
  double microseconds(const GpuProperties& gpu) const;
  void launch(Queue& queue);

  ConvProblem problem;  ///< Its input and weight have null data until `launch` has made them.

 private:
  std::int64_t input_cells() const { return problem.batch * problem.axes[2].input * rows_; }

  const ConvProblem& given_;
  std::int64_t rows_;  ///< Of the copy, with the padding.
};

}  // namespace wootz::detail::cuda
