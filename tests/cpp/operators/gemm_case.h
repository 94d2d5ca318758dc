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

/// Runs the case on random data, and compares every result with a float64 reference.
void check_case(Random& random, const GemmCase& call, const GemmRunner& run = run_public_operator);

/// The activation in float64, with its limit at -inf.
double activate(Activation activation, double x);

}  // namespace wootz::test
