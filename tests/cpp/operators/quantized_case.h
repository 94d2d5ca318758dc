#pragma once

#include "operators/coded_arrays.h"
#include "operators/gather_case.h"

namespace wootz::test {

/// A call of `gather_qmm`, or of `quantized_matmul` when it has no indices.
struct QuantizedCase {
  GatherCase product = {};  ///< Its `b` stands for the decoded weights, as (..., K, N).
  CodedLayouts weights = {};
  bool transpose = true;
  bool is_exact = false;  ///< Affine weights that need no rounding, which tightens the tolerance.
};

/// Gives a product dense weights of that format, with scales of the type of `a`. Its K, or its N
/// without `transpose`, must be whole groups.
QuantizedCase quantized_case(GatherCase product, const WeightFormat& format, bool transpose = true);

/// A `quantized_matmul` of one type, without gaps.
QuantizedCase dense_quantized_case(const GemmSize& size, DType dtype, const WeightFormat& format,
                                   bool transpose = true);

/// An expert's order of 'T' is `transpose`.
QuantizedCase quantized_expert_case(const ExpertLayer& layer, const WeightFormat& format);

/// Any format, types, layouts, broadcasting and epilogue, and in half of the cases index arrays.
QuantizedCase random_quantized_case(Random& random, Index work);

using QuantizedRunner = std::function<void(const ConstView& x, const ConstQuantizedView& weights,
                                           const View& out, const GatherQmmOptions& options)>;

/// The arrays of a case, filled with random data, and its float64 reference.
class PreparedQuantized {
 public:
  PreparedQuantized(Random& random, const QuantizedCase& call);

  /// Passes the arrays to `run`, and checks nothing.
  void visit(const QuantizedRunner& run) const { product_.visit(with_weights(run)); }

  /// As for PreparedGather.
  void check(const QuantizedRunner& run, const std::string& label = "");

 private:
  KnownWeights draw_weights(Random& random);
  GatherRunner with_weights(const QuantizedRunner& run) const;

  QuantizedCase call_;
  CodedArrays weights_;
  PreparedGather product_;
};

/// `gather_qmm` if there are indices, and otherwise `quantized_matmul`.
void run_quantized(const ConstView& x, const ConstQuantizedView& weights, const View& out,
                   const GatherQmmOptions& options);

inline void check_case(Random& random, const QuantizedCase& call,
                       const QuantizedRunner& run = run_quantized) {
  PreparedQuantized(random, call).check(run);
}

}  // namespace wootz::test
