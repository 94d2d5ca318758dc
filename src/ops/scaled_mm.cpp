#include "ops/scaled_mm.h"

#include "ops/broadcast.h"
#include "ops/gathered_call.h"
#include "ops/scaled_operand.h"

namespace wootz {
namespace detail {
namespace {

/// Turns positions of `a` that lie next to each other along a batch axis into rows, if the codes,
/// the scales and the results all continue their rows there.
bool fold_into_rows(ScaledProblem& problem, int axis) {
  GemmProblem& gemm = problem.product.gemm;
  CodedMatrices& a = problem.a;
  if (gemm.a.batch_strides[axis] != 1 || gemm.b.batch_strides[axis] != 0) return false;
  const int inner = a.batch.size() - 1;
  const std::array arrays{std::pair{&a.words, inner}, std::pair{&a.scales, inner},
                          std::pair{&gemm.c, axis}, std::pair{&gemm.out, axis}};
  if (gemm.m == 1) {
    for (const auto& [array, outer] : arrays) array->row_stride = array->batch_strides[outer];
    if (a.scales.row_stride != 0) a.group_rows = 1;
  } else {
    for (const auto& [array, outer] : arrays) {
      const std::int64_t height = array == &a.scales ? a.group_rows : 1;
      if (array->batch_strides[outer] != array->row_stride * (gemm.m / height)) return false;
      if (array->row_stride != 0 && gemm.m % height != 0) return false;
    }
  }
  // Both extents are products of the operand's last batch axes, so one divides the other.
  const std::int64_t count = std::min(gemm.batch[axis], a.batch[inner]);
  for (const auto& [array, outer] : arrays) array->batch_strides[outer] *= count;
  for (int other = 0; other < gemm.batch.size(); ++other) {
    if (other != axis) gemm.a.batch_strides[other] /= count;
  }
  a.rows = gemm.m *= count;
  a.batch[inner] /= count;
  gemm.batch[axis] /= count;
  join_axes(a.batch, {&a.words.batch_strides, &a.scales.batch_strides, &a.biases.batch_strides,
                      &a.factors.batch_strides});
  join_axes(gemm.batch, {&gemm.a.batch_strides, &gemm.b.batch_strides, &gemm.c.batch_strides,
                         &gemm.out.batch_strides});
  return true;
}

/// A call whose inputs are checked. It refers to its arguments.
class ScaledCall {
 public:
  ScaledCall(const ConstView& a, const ConstView& b, const ConstView* a_scales,
             const ConstView& b_scales, const ScaledMmOptions& options)
      : a_(a),
        options_(options),
        left_(check_left(a_scales)),
        right_(checks_, ScaledOperand::Side::right, {"b", b}, {"b_scales", b_scales}, {"a", a}),
        a_matrices_(left_ ? matrix_positions(a.shape, DType::float32, a.device) : a),
        b_matrices_(matrix_positions(b.shape, a_matrices_.dtype, a.device)),
        call_(checks_, {"a", &a_matrices_, "lhs_indices", given(options.lhs_indices)},
              {"b", &b_matrices_, "rhs_indices", given(options.rhs_indices)},
              {"c", given(options.c), "c_indices", given(options.c_indices)}, check_extents(b)) {}

  Dims shape() const { return call_.product().shape(); }

  std::optional<ScaledProblem> with_both_coded(const ConstView& out) const {
    const auto product = check_product(out);
    if (!product || !left_) return std::nullopt;
    ScaledProblem problem{*product, left_->matrices(), right_.matrices()};
    if (problem.is_gathered()) return problem;
    for (int axis = 0; axis < problem.product.gemm.batch.size();) {
      axis = fold_into_rows(problem, axis) ? 0 : axis + 1;
    }
    return problem;
  }

  std::optional<QuantizedProblem> with_coded_weights(const ConstView& out) const {
    const auto product = check_product(out);
    if (!product) return std::nullopt;
    const CodedMatrices along_k = right_.matrices();
    const bool packs_k = !has_contiguous_columns(along_k) || along_k.group_rows == 1;
    QuantizedProblem problem{*product, packs_k ? along_k : transposed(along_k), packs_k};
    if (!problem.is_gathered()) fold_batch_axes(problem.product.gemm, Folding::not_into_columns);
    return problem;
  }

 private:
  std::optional<ScaledOperand> check_left(const ConstView* scales) const {
    const Argument a{"a", a_};
    if (scales != nullptr) {
      return ScaledOperand(checks_, ScaledOperand::Side::left, a, {"a_scales", *scales}, a);
    }
    if (a_.dtype == DType::float8_e4m3fn) {
      checks_.fail<TypeError>(
          "a has type float8_e4m3fn, but a_scales is missing; pass its scales, or a scalar 1");
    }
    checks_.float_arrays({a});
    return std::nullopt;
  }

  Product check_extents(const ConstView& b) const {
    if (!options_.lhs_indices && !options_.rhs_indices) check_batched_matrices(checks_, a_, b);
    return check_matrices(checks_, a_, b);
  }

  std::optional<GatherProblem> check_product(const ConstView& out) const {
    checks_.option(options_.activation);
    checks_.option(options_.precision);
    checks_.output(out, shape(), {"a", a_});
    left_ ? left_->check_apart(out) : checks_.apart(out, {"a", a_});
    right_.check_apart(out);
    return call_.problem(out, {.activation = options_.activation, .precision = options_.precision});
  }

  Checks checks_{"scaled_mm"};
  const ConstView& a_;
  const ScaledMmOptions& options_;
  std::optional<ScaledOperand> left_;
  ScaledOperand right_;
  ConstView a_matrices_, b_matrices_;
  GatheredCall call_;
};

}  // namespace

std::optional<ScaledProblem> scaled_problem(const ConstView& a, const ConstView& b,
                                            const ConstView& a_scales, const ConstView& b_scales,
                                            const View& out, const ScaledMmOptions& options) {
  return ScaledCall(a, b, &a_scales, b_scales, options).with_both_coded(out);
}

std::optional<QuantizedProblem> scaled_weights_problem(const ConstView& a, const ConstView& b,
                                                       const ConstView& b_scales, const View& out,
                                                       const ScaledMmOptions& options) {
  return ScaledCall(a, b, nullptr, b_scales, options).with_coded_weights(out);
}

}  // namespace detail

Dims scaled_mm_shape(const ConstView& a, const ConstView& b,
                     const std::optional<ConstView>& a_scales, const ConstView& b_scales,
                     const ScaledMmOptions& options) {
  return detail::ScaledCall(a, b, detail::given(a_scales), b_scales, options).shape();
}

}  // namespace wootz
