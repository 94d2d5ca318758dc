#pragma once

#include "cuda/attention/arrays.h"
#include "cuda/planning/queue.h"

namespace wootz::detail::cuda {

/// Some axes of a float32 array.
struct SummedAxes {
  Dims shape;
  Dims strides;
};

/// Queues the sums of `from` along those axes into `to`, in a fixed order.
void sum_terms(const Heads& from, const SummedAxes& summed, const Heads& to,
               const HeadsShape& shape, Queue& queue);

/// Float32 scratch for the `splits` parts of an array, in which each head's follow each other as
/// heads.
class SplitArray {
 public:
  SplitArray(const HeadsShape& shape, int splits, Queue& queue);

  /// Queues their sum, also along the rows or the columns if `shape` has only one.
  void add_up(const Heads& to, const HeadsShape& shape, Queue& queue) const;

  Heads parts;

 private:
  HeadsShape shape_;
  int splits_;
};

}  // namespace wootz::detail::cuda
