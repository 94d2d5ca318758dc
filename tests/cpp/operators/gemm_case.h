#pragma once

#include <functional>
#include <optional>

#include "operators/expected.h"

namespace wootz::test {

/// A call of `addmm`, or of `matmul` when there is no `c`. Operands have at least two axes.
struct GemmCase {
  Layout a = {};
  Layout b = {};
  Layout out = {};
  std::optional<Layout> c = {};
  AddmmOptions options = {};
  bool out_is_c = false;            ///< Then `c` equals `out`.
  bool has_special_values = false;  ///< A few infinities, NaNs and zeros in `a` and `b`.
};

struct GemmSize {
  Index m, n, k;
  Dims batch = {};
};

/// The time to test a size, in multiplications.
Index work_of(const GemmSize& size);

/// Mostly at or next to the edge of a vector, a register tile or a block, with at most `work`.
GemmSize random_size(Random& random, Index work);

/// Drops some leading axes of `shape`, and shrinks some others to 1.
Dims random_broadcast(Random& random, Dims shape);

/// Any types, layouts, broadcasting and epilogue.
GemmCase random_case(Random& random, const GemmSize& size);

/// A `matmul` of one type, without gaps. `order` is as in BLAS: "NT" stores `b` transposed.
GemmCase dense_case(const GemmSize& size, DType dtype, const std::string& order);

/// Lines for a failure's message.
std::string describe(const char* name, const Layout& layout);
std::string describe(const GemmCase& call);

/// The arrays of a case, filled with random data. The owner adds the results to `expected`.
struct Operands {
  /// `a` and `b` are NaN at the steps of K where `nan_steps` is true. They take the values that
  /// `known` has.
  Operands(Random& random, const GemmCase& call, const std::vector<bool>& nan_steps = {},
           const KnownWeights& known = {});

  /// Poisons `out`, or gives it back its values if it is `c`.
  void reset_out();

  Array a, b, out, separate_c;
  Array* c;  ///< Null if there is none.
  std::vector<double> c_values;
  Expected expected;

 private:
  Expected fill(Random& random, const GemmCase& call, const std::vector<bool>& nan_steps,
                const KnownWeights& known);
};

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
  Operands operands_;
};

inline void check_case(Random& random, const GemmCase& call,
                       const GemmRunner& run = run_public_operator) {
  PreparedCase(random, call).check(run);
}

}  // namespace wootz::test
