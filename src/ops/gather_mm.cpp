#include "ops/gather_mm.h"

#include "ops/broadcast.h"
#include "ops/product.h"

namespace wootz {
namespace detail {
namespace {

using std::string;

const ConstView* given(const std::optional<ConstView>& view) { return view ? &*view : nullptr; }

/// An operand of `gather_mm`, and the array that picks its matrices. Either may be null.
struct Operand {
  const char* name;
  const ConstView* view;
  const char* indices_name;
  const ConstView* indices;
  int matrix_rank = 2;

  Dims batch() const { return batch_axes(view->shape, matrix_rank); }

  /// The part that broadcasts to the result: with indices, that is matrix 0.
  ConstView unselected() const {
    if (indices == nullptr) return *view;
    ConstView matrix{view->data, view->dtype, view->shape, strides_of(*view), view->device};
    while (matrix.shape.size() > matrix_rank) {
      matrix.shape.erase(0);
      matrix.strides.erase(0);
    }
    return matrix;
  }

  std::optional<Selection> selection(int batch_rank) const {
    if (indices == nullptr) return std::nullopt;
    Selection selection{
        {indices->data, indices->dtype, broadcast_strides(strides_of(*indices), batch_rank)},
        batch(),
        batch_axes(strides_of(*view), matrix_rank)};
    if (selection.count() == 0) return Selection{selection.indices, {0}, {0}};
    join_axes(selection.shape, {&selection.strides});
    return selection;
  }
};

/// A call of `gather_mm` whose inputs are checked.
struct Gather {
  const Checks checks{"gather_mm"};
  Operand a, b, c;
  Product product = {};

  Gather(const ConstView& a_view, const ConstView& b_view, const GatherMmOptions& options)
      : a{"a", &a_view, "lhs_indices", given(options.lhs_indices)},
        b{"b", &b_view, "rhs_indices", given(options.rhs_indices)},
        c{"c", given(options.c), "c_indices", given(options.c_indices)} {
    check_arrays();
    product = check_matrices(checks, a_view, b_view);
    c.matrix_rank = product.matrix_rank();
    for (const Operand* operand : {&a, &b, &c}) extend_batch(*operand);
    check_result(checks, product, c.indices == nullptr ? c.view : nullptr);
    if (c.indices != nullptr) check_matrices_of_c();
  }

 private:
  void check_arrays() const {
    const Argument first{"a", *a.view};
    if (c.view != nullptr) {
      checks.float_arrays({first, {"b", *b.view}, {"c", *c.view}});
    } else if (c.indices != nullptr) {
      checks.fail("c_indices is given without c; pass the matrices that it picks from");
    } else {
      checks.float_arrays({first, {"b", *b.view}});
    }
    for (const Operand* operand : {&a, &b, &c}) {
      if (operand->indices == nullptr) continue;
      checks.integer_array({operand->indices_name, *operand->indices}, first);
    }
  }

  void extend_batch(const Operand& operand) {
    const bool has_indices = operand.indices != nullptr;
    if (&operand == &c && !has_indices) return;
    if (has_indices) checks.size(operand.name, operand.batch());
    const auto batch =
        broadcast_shapes(product.batch, has_indices ? operand.indices->shape : operand.batch());
    if (!batch) {
      const string last = c.indices != nullptr ? ", " + describe_index_shape(c) : "";
      checks.fail(describe_index_shape(a) + ", " + describe_index_shape(b) + last +
                  "; these must broadcast: each pair of axes equal, or one of them 1");
    }
    product.batch = *batch;
  }

  static string describe_index_shape(const Operand& operand) {
    if (operand.indices != nullptr) {
      return operand.indices_name + (" has shape " + to_string(operand.indices->shape));
    }
    return operand.name + (" has batch shape " + to_string(operand.batch())) + " and no " +
           operand.indices_name;
  }

  void check_matrices_of_c() const {
    Product one = product;
    one.batch = {};
    const Dims shape = c.unselected().shape;
    if (broadcast_shapes(shape, one.shape()) == one.shape()) return;
    checks.fail("c has shape " + to_string(c.view->shape) + ", so c_indices picks matrices of " +
                to_string(shape) + ", which do not broadcast to " + to_string(one.shape()) +
                "; a row of bias for each of E matrices is (E, 1, N)");
  }
};

Product check_segmented(const Checks& checks, const ConstView& a, const ConstView& b,
                        const ConstView& segments) {
  checks.float_arrays({{"a", a}, {"b", b}});
  checks.integer_array({"segments", segments}, {"a", a});
  if (a.shape.size() != 2 || b.shape.size() != 2) {
    checks.fail(describe_shapes({"a", a}, {"b", b}) + "; they must be (M, K) and (K, N)");
  }
  if (segments.shape.empty() || segments.shape[segments.shape.size() - 1] != 2) {
    checks.fail("segments has shape " + to_string(segments.shape) +
                "; it must be (..., 2), with a begin and an end for each result");
  }
  Product product = check_matrices(checks, a, b);
  product.batch = batch_axes(segments.shape, 1);
  check_result(checks, product, nullptr);
  return product;
}

Dims* index_strides(std::optional<Selection>& selection) {
  return selection ? &selection->indices.strides : nullptr;
}

}  // namespace

std::optional<GatherProblem> gather_problem(const ConstView& a, const ConstView& b, const View& out,
                                            const GatherMmOptions& options) {
  const Gather call(a, b, options);
  const ConstView result = out;
  const AddmmOptions epilogue{options.alpha, options.beta, options.activation, options.precision};
  check_call(call.checks, call.product, a, b, result, epilogue);
  for (const Operand* operand : {&call.a, &call.b, &call.c}) {
    if (operand->indices == nullptr) continue;
    call.checks.apart(result, {operand->indices_name, *operand->indices});
  }
  if (options.c && options.c_indices) {
    call.checks.apart(result, {"c", *options.c});  // A picked matrix could be overwritten first.
  } else if (options.c) {
    call.checks.apart_or_same(result, {"c", *options.c});
  }
  if (element_count(out.shape) == 0) return std::nullopt;

  const bool has_c = options.c && element_count(options.c->shape) > 0;
  const ConstView c = has_c ? call.c.unselected() : ConstView{};
  const int rank = call.product.batch.size();
  GatherProblem problem{unfolded_problem(call.product, has_c ? &c : nullptr, call.a.unselected(),
                                         call.b.unselected(), result, epilogue),
                        call.a.selection(rank), call.b.selection(rank), call.c.selection(rank)};
  GemmProblem& gemm = problem.gemm;
  join_axes(gemm.batch, {&gemm.a.batch_strides, &gemm.b.batch_strides, &gemm.c.batch_strides,
                         &gemm.out.batch_strides, index_strides(problem.a),
                         index_strides(problem.b), index_strides(problem.c)});
  return problem;
}

std::optional<SegmentedProblem> segmented_problem(const ConstView& a, const ConstView& b,
                                                  const ConstView& segments, const View& out,
                                                  const SegmentedMmOptions& options) {
  const Checks checks("segmented_mm");
  const ConstView result = out;
  const Product product = check_segmented(checks, a, b, segments);
  const AddmmOptions epilogue{.precision = options.precision};
  check_call(checks, product, a, b, result, epilogue);
  checks.apart(result, {"segments", segments});
  if (element_count(out.shape) == 0) return std::nullopt;

  const Dims strides = strides_of(segments);
  SegmentedProblem problem{unfolded_problem(product, nullptr, a, b, result, epilogue),
                           {segments.data, segments.dtype, batch_axes(strides, 1)},
                           strides[strides.size() - 1]};
  GemmProblem& gemm = problem.gemm;
  join_axes(gemm.batch, {&gemm.a.batch_strides, &gemm.b.batch_strides, &gemm.c.batch_strides,
                         &gemm.out.batch_strides, &problem.begins.strides});
  return problem;
}

}  // namespace detail

Dims gather_mm_shape(const ConstView& a, const ConstView& b, const GatherMmOptions& options) {
  return detail::Gather(a, b, options).product.shape();
}

Dims segmented_mm_shape(const ConstView& a, const ConstView& b, const ConstView& segments) {
  return detail::check_segmented(detail::Checks("segmented_mm"), a, b, segments).shape();
}

}  // namespace wootz
