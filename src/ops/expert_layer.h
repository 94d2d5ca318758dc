#pragma once

#include "ops/expert_problem.h"
#include "ops/product.h"
#include "wootz/expert_layer.h"

namespace wootz::detail {

/// Checked weights of one projection.
struct Projection {
  enum class Kind { ordinary, packed, fp8 };

  const ExpertWeights& weights;
  Kind kind;
  std::int64_t inputs;
  std::int64_t outputs;
  Quantization quantization = {};  ///< Of packed weights.
};

/// A call whose inputs are checked, but for the values of `ids`. It refers to its arguments.
class ExpertCall {
 public:
  ExpertCall(const char* op, const ExpertInputs& inputs, const ExpertLayerOptions& options);

  void check_results(const ConstView& out) const;
  void check_backward(const ConstView& projections, const ConstView& d_out,
                      const ExpertGradients& gradients) const;

  Dims shape() const { return {routes.tokens, down.outputs}; }

  const Checks checks;
  const ExpertInputs& inputs;
  const ExpertLayerOptions& options;
  const TokenRoutes routes;
  const Projection up;
  const Projection down;
  const DType dtype = expert_layer_dtype(inputs);

 private:
  void check_projections(const ConstView& projections) const;
  void check_apart(const Argument& output) const;
};

}  // namespace wootz::detail
