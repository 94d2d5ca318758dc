#include "ops/block_masked_mm.h"

#include "ops/broadcast.h"
#include "ops/product.h"
#include "wootz/ptx/types.h"

namespace wootz {
namespace detail {
namespace {

/// A mask that may be absent, and the matrices that it covers.
struct Mask {
  const char* name;
  const std::optional<ConstView>& view;
  const char* covers;
  std::int64_t rows, columns;
  bool has_rows, has_columns;

  void check_shape(const Checks& checks, const Dims& batch, int block_size) const {
    if (const int rank = batch.size() + has_rows + has_columns; rank > max_rank) {
      checks.fail(name + (" would broadcast to " + std::to_string(rank)) +
                  " axes, and the limit is " + std::to_string(max_rank) +
                  "; merge some batch axes");
    }
    Dims shape = batch;
    if (has_rows) shape.push_back(ceil_div<std::int64_t>(rows, block_size));
    if (has_columns) shape.push_back(ceil_div<std::int64_t>(columns, block_size));
    const Dims given = view.value_or(ConstView{}).shape;
    if (broadcast_shapes(given, shape) == shape) return;
    checks.fail(name + (" has shape " + to_string(given)) + "; it must broadcast to " +
                to_string(shape) + ", a value for each block of " + covers + " with block_size " +
                std::to_string(block_size));
  }

  Matrices matrices(int batch_rank) const {
    return as_matrices(view.value_or(ConstView{}), batch_rank, has_rows, has_columns);
  }
};

/// Those of `a`, `b` and the result.
std::array<Mask, 3> masks_of(const Product& product, const BlockMaskedMmOptions& options) {
  const auto& [batch, m, n, k, has_rows, has_columns] = product;
  return {{{"mask_lhs", options.mask_lhs, "a", m, k, has_rows, true},
           {"mask_rhs", options.mask_rhs, "b", k, n, true, has_columns},
           {"mask_out", options.mask_out, "the result", m, n, has_rows, has_columns}}};
}

Product check_inputs(const Checks& checks, const ConstView& a, const ConstView& b,
                     const BlockMaskedMmOptions& options) {
  checks.float_arrays({{"a", a}, {"b", b}});
  const int block_size = options.block_size;
  if (block_size != 32 && block_size != 64 && block_size != 128) {
    checks.fail("block_size is " + std::to_string(block_size) + "; use 32, 64 or 128");
  }
  const Product product = check_batched_matrices(checks, a, b);
  check_result(checks, product, nullptr);
  for (const Mask& mask : masks_of(product, options)) {
    if (!mask.view) continue;
    const Argument array{mask.name, *mask.view};
    checks.type(array, format_of(array.view.dtype).role >= Role::factor, "bool or float32");
    checks.any_array(array, {"a", a});
    mask.check_shape(checks, product.batch, block_size);
  }
  return product;
}

/// Turns a batch that shares `b` and its mask into rows, so that `b` is read once.
MaskedProblem with_shared_batch_as_rows(const MaskedProblem& problem) {
  const auto is_shared = [](const Matrices& array) {
    return std::ranges::all_of(array.batch_strides,
                               [](std::int64_t stride) { return stride == 0; });
  };
  if (problem.a_mask.data != nullptr || problem.out_mask.data != nullptr ||
      !is_shared(problem.gemm.b) || !is_shared(problem.b_mask)) {
    return problem;
  }
  MaskedProblem folded = problem;
  fold_batch_axes(folded.gemm);
  // The masks' strides are all 0, so they serve for fewer axes too.
  return folded.gemm.n == problem.gemm.n ? folded : problem;
}

}  // namespace

std::optional<MaskedProblem> masked_problem(const ConstView& a, const ConstView& b, const View& out,
                                            const BlockMaskedMmOptions& options) {
  const Checks checks("block_masked_mm");
  const ConstView result = out;
  const Product product = check_inputs(checks, a, b, options);
  const AddmmOptions epilogue{.precision = options.precision};
  check_call(checks, product, a, b, result, epilogue);
  const std::array<Mask, 3> masks = masks_of(product, options);
  for (const Mask& mask : masks) {
    if (mask.view) checks.apart(result, {mask.name, *mask.view});
  }
  if (element_count(out.shape) == 0) return std::nullopt;

  const int rank = product.batch.size();
  MaskedProblem problem{unfolded_problem(product, nullptr, a, b, result, epilogue),
                        options.block_size, masks[0].matrices(rank), masks[1].matrices(rank),
                        masks[2].matrices(rank)};
  GemmProblem& gemm = problem.gemm;
  join_axes(gemm.batch, {&gemm.a.batch_strides, &gemm.b.batch_strides, &gemm.c.batch_strides,
                         &gemm.out.batch_strides, &problem.a_mask.batch_strides,
                         &problem.b_mask.batch_strides, &problem.out_mask.batch_strides});
  return with_shared_batch_as_rows(problem);
}

}  // namespace detail

Dims block_masked_mm_shape(const ConstView& a, const ConstView& b,
                           const BlockMaskedMmOptions& options) {
  return detail::check_inputs(detail::Checks("block_masked_mm"), a, b, options).shape();
}

}  // namespace wootz
