#include "ops/quantized.h"

#include "ops/broadcast.h"
#include "ops/gathered_call.h"
#include "ops/quantized_weights.h"

namespace wootz {
namespace detail {
namespace {

std::optional<CodingProblem> coding_problem(const CodingRules& rules,
                                            const ConstQuantizedView& weights,
                                            const ConstView& plain) {
  if (element_count(plain.shape) == 0) return std::nullopt;
  CodingProblem problem{.device = plain.device,
                        .plain = as_matrices(plain, plain.shape.size() - 2, true, true)};
  problem.coded = rules.matrices(weights, &problem.plain);
  return problem;
}

/// A call of either product whose inputs are checked. It refers to its arguments.
class QuantizedCall {
 public:
  QuantizedCall(const char* op, const ConstView& x, const ConstQuantizedView& weights,
                const GatherQmmOptions& options)
      : checks_(op),
        x_(x),
        weights_(weights),
        options_(options),
        rules_(checks_, options.quantization),
        positions_(check_positions()),
        call_(checks_, {"x", &x, "lhs_indices", given(options.lhs_indices)},
              {"w", &positions_, "rhs_indices", given(options.rhs_indices)},
              {"c", given(options.c), "c_indices", given(options.c_indices)}, check_extents()) {}

  Dims shape() const { return call_.product().shape(); }

  std::optional<QuantizedProblem> problem(const ConstView& out) const {
    checks_.option(options_.activation);
    checks_.option(options_.precision);
    checks_.output(out, shape(), {"x", x_});
    checks_.apart(out, {"x", x_});
    rules_.check_apart(out, weights_);
    const auto product =
        call_.problem(out, {.activation = options_.activation, .precision = options_.precision});
    if (!product) return std::nullopt;
    QuantizedProblem problem{*product, rules_.matrices(weights_), options_.transpose};
    if (!problem.is_gathered()) fold_batch_axes(problem.product.gemm, Folding::not_into_columns);
    return problem;
  }

 private:
  /// Stands for the k x n matrices of the weights.
  ConstView check_positions() const {
    checks_.float_arrays({{"x", x_}});
    Dims shape = rules_.check_weights(weights_, {"x", x_});
    if (options_.transpose) std::swap(shape[shape.size() - 2], shape[shape.size() - 1]);
    return matrix_positions(shape, x_.dtype, x_.device);
  }

  Product check_extents() const {
    if (x_.shape.empty()) checks_.fail("x is a scalar; it needs at least one axis");
    const auto shapes = [&] { return describe_shapes({"x", x_}, {"w", weights_.w}); };
    const std::int64_t k = x_.shape[x_.shape.size() - 1];
    const std::int64_t inputs = positions_.shape[positions_.shape.size() - 2];
    if (k != inputs) {
      checks_.fail(shapes() + "; the " + std::to_string(k) + " columns of x must match the " +
                   std::to_string(inputs) +
                   (options_.transpose ? " codes in a row of w, as transpose is true"
                                       : " rows of w, as transpose is false"));
    }
    if (!options_.lhs_indices && !options_.rhs_indices &&
        !broadcast_shapes(batch_axes(x_.shape), batch_axes(positions_.shape))) {
      checks_.fail(shapes() +
                   "; their batch axes must broadcast: each pair equal, or one of them 1");
    }
    return check_matrices(checks_, x_, positions_);
  }

  Checks checks_;
  const ConstView& x_;
  const ConstQuantizedView& weights_;
  const GatherQmmOptions& options_;
  CodingRules rules_;
  ConstView positions_;
  GatheredCall call_;
};

GatherQmmOptions without_indices(const QuantizedMatmulOptions& options) {
  return {.transpose = options.transpose,
          .quantization = options.quantization,
          .c = options.c,
          .activation = options.activation,
          .precision = options.precision};
}

}  // namespace

std::optional<CodingProblem> quantize_problem(const ConstView& w, const QuantizedView& out,
                                              const Quantization& quantization) {
  const Checks checks("quantize");
  const CodingRules rules(checks, quantization);
  const ConstQuantizedView results{out.w, out.scales, out.biases};
  rules.check_results(w, results);
  return coding_problem(rules, results, w);
}

std::optional<CodingProblem> dequantize_problem(const ConstQuantizedView& weights, const View& out,
                                                const Quantization& quantization) {
  const Checks checks("dequantize");
  const CodingRules rules(checks, quantization);
  const Argument first{"w", weights.w};
  checks.output(out, rules.check_weights(weights, first), first);
  rules.check_apart(out, weights);
  return coding_problem(rules, weights, out);
}

std::optional<QuantizedProblem> quantized_problem(const ConstView& x,
                                                  const ConstQuantizedView& weights,
                                                  const View& out,
                                                  const QuantizedMatmulOptions& options) {
  return QuantizedCall("quantized_matmul", x, weights, without_indices(options)).problem(out);
}

std::optional<QuantizedProblem> quantized_problem(const ConstView& x,
                                                  const ConstQuantizedView& weights,
                                                  const View& out,
                                                  const GatherQmmOptions& options) {
  return QuantizedCall("gather_qmm", x, weights, options).problem(out);
}

}  // namespace detail

QuantizedArrays<Dims> quantize_shape(const ConstView& w, const Quantization& quantization) {
  return detail::CodingRules(detail::Checks("quantize"), quantization).check_plain(w);
}

Dims dequantize_shape(const ConstQuantizedView& weights, const Quantization& quantization) {
  return detail::CodingRules(detail::Checks("dequantize"), quantization)
      .check_weights(weights, {"w", weights.w});
}

Dims quantized_matmul_shape(const ConstView& x, const ConstQuantizedView& weights,
                            const QuantizedMatmulOptions& options) {
  return detail::QuantizedCall("quantized_matmul", x, weights, detail::without_indices(options))
      .shape();
}

Dims gather_qmm_shape(const ConstView& x, const ConstQuantizedView& weights,
                      const GatherQmmOptions& options) {
  return detail::QuantizedCall("gather_qmm", x, weights, options).shape();
}

}  // namespace wootz
