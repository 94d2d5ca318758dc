#pragma once

#include "operators/gemm_case.h"
#include "wootz/gather_mm.h"

namespace wootz::test {

/// An array of integers and what it holds, in row-major order.
struct IntegerInput {
  Layout layout = {};
  std::vector<Index> values = {};
};

/// Any integer type that holds the values, and any layout in which no two share an address.
IntegerInput random_integer_input(Random& random, const Dims& shape, std::vector<Index> values);

/// A call of `gather_mm`. Operands have at least two axes.
struct GatherCase {
  GemmCase gemm = {};
  std::optional<IntegerInput> lhs_indices = {};
  std::optional<IntegerInput> rhs_indices = {};
  std::optional<IntegerInput> c_indices = {};
};

/// Any types, layouts, broadcasting and epilogue, with one to three index arrays that may hold -1.
GatherCase random_gather_case(Random& random, Index work);
GatherCase random_gather_case(Random& random, const GemmSize& size);

/// A projection of a mixture-of-experts layer.
struct ExpertLayer {
  Index experts, top_k, n, k;
  std::vector<Index> routes;  ///< The `top_k` experts of each token, one token after another.
  DType dtype = DType::bfloat16;
  char weight_order = 'T';  ///< 'T' stores an expert as (N, K), and 'N' as (K, N).
  bool is_second = false;   ///< Whether `a` has a row for each route, not for each token.
  bool has_bias = false;    ///< A row for each expert, and then silu.
};

GatherCase expert_case(const ExpertLayer& layer);

/// Experts drawn independently, the first ones more often.
std::vector<Index> random_routes(Random& random, Index count, Index experts);

/// Sorted routes with that many for each expert.
std::vector<Index> sorted_routes(const std::vector<Index>& counts);

using GatherRunner = std::function<void(const ConstView& a, const ConstView& b, const View& out,
                                        const GatherMmOptions& options)>;

/// The arrays of a case, filled with random data, and its float64 reference.
class PreparedGather {
 public:
  /// With `weights`, the runners that it is given must call their operator in place of gather_mm.
  PreparedGather(Random& random, const GatherCase& call,
                 const std::optional<KnownWeights>& weights = {});

  /// Passes the arrays to `run`, and checks nothing.
  void visit(const GatherRunner& run) const;

  /// Poisons the output, runs, and compares every result. A failure's message includes `label`.
  /// With an index out of range, a run on the CPU must throw IndexError and write nothing.
  void check(const GatherRunner& run, const std::string& label = "");

 private:
  GatherCase call_;
  Operands operands_;
  std::optional<Array> lhs_indices_, rhs_indices_, c_indices_;
  std::string op_;
  bool has_bad_index_ = false;
};

void run_gather_mm(const ConstView& a, const ConstView& b, const View& out,
                   const GatherMmOptions& options);

inline void check_case(Random& random, const GatherCase& call,
                       const GatherRunner& run = run_gather_mm) {
  PreparedGather(random, call).check(run);
}

}  // namespace wootz::test
