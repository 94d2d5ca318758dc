#pragma once

#include <functional>
#include <optional>

#include "operators/array.h"
#include "wootz/matmul.h"

namespace wootz::test {

/// A call of `addmm`, or of `matmul` when there is no `c`. Operands have at least two axes.
struct GemmCase {
  Layout a = {};
  Layout b = {};
  Layout out = {};
  std::optional<Layout> c = {};
  AddmmOptions options = {};
  bool out_is_c = false;  ///< Then `c` equals `out`.
};

struct GemmSize {
  Index m, n, k;
  Dims batch = {};
};

/// Mostly at or next to the edge of a vector, a register tile or a block, with at most `work`
/// multiplications.
GemmSize random_size(Random& random, Index work);

/// Any types, layouts, broadcasting and epilogue.
GemmCase random_case(Random& random, const GemmSize& size);

/// A `matmul` of one type, without gaps. `order` is as in BLAS: "NT" stores `b` transposed.
GemmCase dense_case(const GemmSize& size, DType dtype, const std::string& order);

using GemmRunner = std::function<void(const ConstView* c, const ConstView& a, const ConstView& b,
                                      const View& out, const AddmmOptions& options)>;

void run_public_operator(const ConstView* c, const ConstView& a, const ConstView& b,
                         const View& out, const AddmmOptions& options);

/// The arrays of a case, filled with random data, and its float64 reference.
class PreparedCase {
 public:
  PreparedCase(Random& random, const GemmCase& call);

  /// Passes the arrays to `run`, and checks nothing.
  void visit(const GemmRunner& run) const;

  /// Poisons the output, runs, and compares every result. A failure's message includes `label`.
  void check(const GemmRunner& run, const std::string& label = "");

 private:
  GemmCase call_;
  Array a_;
  Array b_;
  Array out_;
  Array separate_c_;
  std::vector<double> c_values_;
  std::vector<double> expected_;
  std::vector<double> tolerances_;
};

inline void check_case(Random& random, const GemmCase& call,
                       const GemmRunner& run = run_public_operator) {
  PreparedCase(random, call).check(run);
}

/// The activation in float64, with its limit at -inf.
double activate(Activation activation, double x);

}  // namespace wootz::test
