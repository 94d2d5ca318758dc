#include "ops/broadcast.h"
#include "ops/product.h"
#include "ops/scaled_mm.h"
#include "ops/scaled_operand.h"

namespace wootz {

Dims quantize_fp8_shape(const ConstView& x, const QuantizeFp8Options& options) {
  const detail::Checks checks("quantize_fp8");
  checks.float_arrays({{"x", x}});
  Dims shape = x.shape;
  if (shape.size() < 2) checks.refuse_shape({"x", x}, "it needs at least two axes");
  int axis = shape.size() - 2;
  for (const auto& block : {options.block_rows, options.block_columns}) {
    if (block && *block != 1 && *block != detail::scale_block) {
      checks.fail("block has an extent of " + std::to_string(*block) +
                  "; use 1, 128, or none for the whole axis");
    }
    // An empty axis has no block, so that no scale is left unwritten.
    shape[axis] =
        block ? detail::blocks_in(shape[axis], *block) : std::min<std::int64_t>(shape[axis], 1);
    ++axis;
  }
  return shape;
}

namespace detail {

std::optional<Fp8Problem> fp8_problem(const ConstView& x, const View& codes, const View& scales,
                                      const QuantizeFp8Options& options) {
  const Dims scales_shape = quantize_fp8_shape(x, options);
  const Checks checks("quantize_fp8");
  const auto check = [&](const char* name, const ConstView& out, DType dtype, const Dims& shape) {
    checks.type({name, out}, out.dtype == dtype, to_string(dtype));
    checks.any_array({name, out}, {"x", x});
    checks.any_output(out, shape, name);
    checks.apart(out, {"x", x}, name);
  };
  check("codes", codes, DType::float8_e4m3fn, x.shape);
  check("scales", scales, DType::float32, scales_shape);
  checks.apart(scales, {"codes", codes}, "scales");
  if (element_count(x.shape) == 0) return std::nullopt;

  const int rank = x.shape.size() - 2;
  const std::int64_t rows = x.shape[rank];
  const std::int64_t columns = x.shape[rank + 1];
  Fp8Problem problem{.device = x.device,
                     .batch = batch_axes(x.shape),
                     .rows = rows,
                     .columns = columns,
                     .block_rows = std::min(options.block_rows.value_or(rows), rows),
                     .block_columns = std::min(options.block_columns.value_or(columns), columns),
                     .x = as_matrices(x, rank, true, true),
                     .codes = as_matrices(codes, rank, true, true),
                     .scales = as_matrices(scales, rank, true, true)};
  join_axes(problem.batch, {&problem.x.batch_strides, &problem.codes.batch_strides,
                            &problem.scales.batch_strides});
  return problem;
}

}  // namespace detail
}  // namespace wootz
