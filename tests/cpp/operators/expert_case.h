#pragma once

#include "operators/gather_case.h"
#include "wootz/expert_layer.h"

namespace wootz::test {

/// A call of `expert_layer` with ordinary weights.
struct ExpertCase {
  Index experts, top_k, hidden, width, outputs;
  std::vector<Index> ids;
  Gate gate = {};
  DType dtype = DType::bfloat16;
  char weight_order = 'T';  ///< As in ExpertLayer, or '?' for any layouts and mixed types.
  bool has_bias = false;

  Index tokens() const { return std::ssize(ids) / top_k; }
  Index projections() const { return gate.layout < GateLayout::same ? 2 * width : width; }
};

ExpertCase random_expert_case(Random& random);

/// A float64 value, and the variance of what rounding adds to it on the way.
struct Estimate {
  double value = 0;
  double variance = 0;
};

/// Fails the test if a value of `array` is further from its estimate than rounding explains.
void compare(const Array& array, const std::vector<Estimate>& estimates, const std::string& label);

/// The arrays of a case, filled with random data, and its float64 reference. Arrays of routes have
/// zeros for the id -1, and NaN for any other that is out of range.
class PreparedExperts {
 public:
  PreparedExperts(Random& random, const ExpertCase& call);

  ExpertInputs inputs() const;
  Layout layout(const Dims& shape, bool is_input) const;

  /// Runs both passes, and compares every result.
  void check(const std::string& label);

  const ExpertCase call;
  std::vector<Estimate> sums, gated, parts, out;

 private:
  void find_forward();
  void check_backward(const Array& projections, const std::string& label);
  Layout weights_layout(Index outputs, Index inputs, bool is_input) const;
  bool is_expert(Index id) const { return id >= 0 && id < call.experts; }

  Random& random_;
  Array x_, shares_, up_, down_, up_bias_, down_bias_;
  std::optional<Array> ids_;
  DType dtype_;
};

/// Compares `gather_mm_weight_gradient`, as `run` computes it, on the arrays of a GatherCase.
using WeightGradientRunner =
    std::function<void(const ConstView& a, const ConstView& d_out, const ConstView& rhs_indices,
                       const View& d_b, const WeightGradientOptions& options)>;

class PreparedWeightGradient {
 public:
  /// The case has `rhs_indices`, and its `c` and epilogue do not count.
  PreparedWeightGradient(Random& random, const GatherCase& call);

  void visit(const WeightGradientRunner& run) const;
  void check(const WeightGradientRunner& run, const std::string& label = "");

 private:
  Array a_, d_b_;
  std::optional<Array> lhs_indices_, rhs_indices_, d_out_;
  std::vector<Estimate> expected_;
};

}  // namespace wootz::test
