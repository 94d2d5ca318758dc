#pragma once

#include <functional>
#include <string>
#include <vector>

#include "operators/array.h"
#include "wootz/matmul.h"

namespace wootz::test {

/// The activation in float64, with its limit at -inf.
double activate(Activation activation, double x);

/// For each index of `shape`, the row-major position in an array that is broadcast to it.
std::vector<Index> broadcast_positions(const Dims& from, const Dims& shape);

/// The axes before the last two.
Dims batch_of(const Dims& shape);

/// The row-major positions of the matrices that make one result.
struct Picks {
  Index a = 0;
  Index b = 0;
  Index c = 0;
};

/// A factor for the terms of each cube of a product. Those whose factor is 0 are left out.
struct BlockFactors {
  Index block_size = Index{1} << 60;
  std::function<double(Index row, Index step, Index column)> of = [](Index, Index, Index) {
    return 1.0;
  };
  double relative_error = 0;  ///< What applying a factor may add to the error of a term.
  double absolute_error = 0;
};

/// The values of `b` in row-major order, and how far from each the one that is multiplied may be.
struct KnownWeights {
  std::vector<double> values = {};
  std::vector<double> errors = {};
  std::vector<double> a_values = {};  ///< If that is coded too.
  double relative_error = 0;          ///< What the product may add to the error of a term.
  std::string op = "gather_qmm";
};

/// The float64 results of a call, added matrix by matrix, and how far others may be from them.
class Expected {
 public:
  /// `c` may be null. The operands have at least two axes, and hold their values already.
  Expected(const Array* c, const Array& a, const Array& b, DType out_dtype,
           const AddmmOptions& options);

  /// For each element of `b`. It applies to the products that are added later.
  void allow_errors_of_b(const std::vector<double>& errors) { b_errors_ = errors; }

  void add_product(const Picks& picks) { add_product(picks, 0, k_); }
  /// Sums over a part of K.
  void add_product(const Picks& picks, Index begin, Index end, const BlockFactors& factors = {});
  /// A matrix that is exactly that, or NaN.
  void add_constant(double value);

  /// Fills the output with what no result is: NaN, or a number if some results are NaN.
  void poison(Array& out) const;
  /// Fails the test, with `description` in the message, if a result is wrong.
  void compare(const Array& out, const std::string& description) const;

 private:
  std::vector<double> a_, b_, c_, b_errors_;
  Index m_, n_, k_;
  std::vector<Index> c_positions_;  ///< For one result, in one matrix of `c`.
  Index c_matrix_size_ = 0;
  DType out_dtype_;
  AddmmOptions options_;
  double unit_;  ///< The error of a sum, relative to the sum of its terms' absolute values.
  std::vector<double> values_;
  std::vector<double> tolerances_;
};

}  // namespace wootz::test
