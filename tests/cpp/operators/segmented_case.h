#pragma once

#include "operators/gather_case.h"

namespace wootz::test {

/// A call of `segmented_mm`. Both operands are NaN at each step of K that no range covers.
struct SegmentedCase {
  GemmCase gemm = {};  ///< Without an epilogue.
  IntegerInput segments = {};
  std::vector<Index> more_nan_steps = {};  ///< These spoil the ranges that hold them, only.
};

/// Any types and layouts, and ranges that may overlap or be empty, reversed or clipped.
SegmentedCase random_segmented_case(Random& random, Index work);

/// One type, without gaps. `bounds` holds a begin and an end for each result. `order` is as in
/// BLAS, and "TN" is the weight gradient of a layer.
SegmentedCase dense_segmented_case(const GemmSize& size, DType dtype, const std::string& order,
                                   const std::vector<Index>& bounds);

/// The bounds of ranges with those lengths, which follow each other from 0.
std::vector<Index> consecutive_bounds(const std::vector<Index>& lengths);

using SegmentedRunner =
    std::function<void(const ConstView& a, const ConstView& b, const ConstView& segments,
                       const View& out, const SegmentedMmOptions& options)>;

/// The arrays of a case, filled with random data, and its float64 reference.
class PreparedSegmented {
 public:
  PreparedSegmented(Random& random, const SegmentedCase& call);

  /// Passes the arrays to `run`, and checks nothing.
  void visit(const SegmentedRunner& run) const;

  /// Poisons the output, runs, and compares every result. A failure's message includes `label`.
  void check(const SegmentedRunner& run, const std::string& label = "");

 private:
  SegmentedCase call_;
  Operands operands_;
  Array segments_;
};

void run_segmented_mm(const ConstView& a, const ConstView& b, const ConstView& segments,
                      const View& out, const SegmentedMmOptions& options);

inline void check_case(Random& random, const SegmentedCase& call,
                       const SegmentedRunner& run = run_segmented_mm) {
  PreparedSegmented(random, call).check(run);
}

}  // namespace wootz::test
