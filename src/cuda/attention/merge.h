#pragma once

#include "cuda/attention/arrays.h"
#include "cuda/planning/queue.h"

namespace wootz::detail::cuda {

/// Room for float32 partial results of a problem's shape, stacked along the batch.
class StackedParts {
 public:
  /// Only the shape and the outputs of `problem` count.
  StackedParts(const MergeProblem& problem, std::int64_t count);

  std::size_t bytes() const;
  /// The arrays from the part `first` on.
  kernels::MergePart in(std::byte* memory, std::int64_t first = 0) const;

  /// Queues their merge into the problem's outputs.
  void merge(const kernels::MergePart& parts, Queue& queue) const;

  /// For packed sequences, whose parts are rows.
  void merge_listed(const kernels::MergePart& parts, const kernels::TileList* list,
                    const kernels::SplitQuery* queries, std::int64_t most_queries, int most_parts,
                    Queue& queue) const;

 private:
  MergeProblem problem_;
  std::int64_t count_;
  std::int64_t rows_;   ///< Of one part.
  std::int64_t pitch_;  ///< Of the values.
};

}  // namespace wootz::detail::cuda
