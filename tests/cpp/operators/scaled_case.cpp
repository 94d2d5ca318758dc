#include "operators/scaled_case.h"

#include <cmath>

#include "operators/coded_arrays.h"

namespace wootz::test {
namespace {

Index scale_count(Index extent, Index block) {
  return block == 0 ? 1 : (extent + block - 1) / block;
}

/// Takes the layout of an operand for its codes, and leaves one that holds any decoded values.
ScaledLayouts take_layout(Layout& operand, Index block_rows, Index block_columns) {
  const Dims shape = operand.shape;
  const Dims counts{scale_count(shape[shape.size() - 2], block_rows),
                    scale_count(shape[shape.size() - 1], block_columns)};
  const ScaledLayouts layouts{{DType::float8_e4m3fn, shape, operand.strides, operand.guard},
                              {DType::float32, joined(batch_of(shape), counts), {}, 64}};
  operand = {DType::float32, shape};
  return layouts;
}

void vary_scales(Random& random, Layout& scales) {
  using enum DType;
  const int rank = scales.shape.size();
  const Dims counts{scales.shape[rank - 2], scales.shape[rank - 1]};
  Dims batch = batch_of(scales.shape);
  if (random.one_in(4)) batch = random_broadcast(random, batch);
  Dims shape = joined(batch, counts);
  if (element_count(shape) == 1 && random.one_in(2)) shape = random.pick({Dims{}, Dims{1}});
  scales = random_layout(random, random.pick({float32, float32, float16, bfloat16}), shape, true);
}

void draw_codes(Random& random, const ScaledCase& call, ScaledArrays& arrays) {
  std::vector<Index> codes(element_count(ConstView(arrays.codes).shape));
  for (Index& code : codes) {
    // The exact ones are 0, 1, 2 and 3.
    code = call.is_exact ? random.pick({0, 0x38, 0x40, 0x44}) : random.between(0, 0x7E);
    if (random.one_in(2)) code |= 0x80;
  }
  for (int i = 0; call.has_nan_codes && !codes.empty() && i < 2; ++i) {
    codes[random.between(0, std::ssize(codes) - 1)] = random.pick({0x7F, 0xFF});
  }
  arrays.codes.set_integers(codes);

  std::vector<double> scales(element_count(ConstView(arrays.scales).shape));
  for (double& scale : scales) {
    // With 20 bits, a decoded value fits the float32 array of the reference.
    const double fraction = std::ldexp(static_cast<double>(random.between(1 << 19, 1 << 20)), -27);
    const auto exponent = static_cast<int>(random.between(0, call.scale_spread));
    scale = call.is_exact ? random.pick({0.25, 0.5, 1.0}) : std::ldexp(fraction, -exponent);
    if (random.one_in(8)) scale = -scale;
  }
  arrays.scales.set(scales);
}

/// Reads the arrays, and gives the elements in row-major order.
std::vector<DecodedWeight> decoded_elements(const ScaledArrays& arrays) {
  const Dims shape = ConstView(arrays.codes).shape;
  Dims counts = ConstView(arrays.scales).shape;
  while (counts.size() < 2) counts = joined({1}, counts);
  const Index rows = shape[shape.size() - 2];
  const Index columns = shape[shape.size() - 1];
  const Index row_count = counts[counts.size() - 2];
  const Index column_count = counts[counts.size() - 1];
  const auto block_of = [](Index i, Index extent, Index count) {
    return count == 1 ? 0 : count == extent ? i : i / 128;
  };
  const std::vector<Index> codes = arrays.codes.integers();
  const std::vector<double> scales = arrays.scales.values();
  std::vector<DecodedWeight> elements;
  for (const Index matrix : broadcast_positions(batch_of(counts), batch_of(shape))) {
    for (Index row = 0; row < rows; ++row) {
      const Index first = (matrix * row_count + block_of(row, rows, row_count)) * column_count;
      for (Index column = 0; column < columns; ++column) {
        elements.push_back({code_value(mxfp8_format, codes[elements.size()]),
                            scales[first + block_of(column, columns, column_count)], 0, 1});
      }
    }
  }
  return elements;
}

bool repeats_along(const Layout& layout, int axis_from_end) {
  return !layout.strides.empty() && layout.strides[layout.shape.size() - axis_from_end] == 0;
}

}  // namespace

ScaledCase scaled_case(GatherCase product, std::optional<ScaleKind> a_kind, ScaleKind b_kind) {
  ScaledCase call{std::move(product)};
  GemmCase& gemm = call.product.gemm;
  gemm.options.alpha = gemm.options.beta = 1.0F;
  if (a_kind) call.a = take_layout(gemm.a, a_kind->outer, a_kind->along_k);
  call.b = take_layout(gemm.b, b_kind.along_k, b_kind.outer);
  return call;
}

ScaledCase dense_scaled_case(const GemmSize& size, std::optional<ScaleKind> a_kind,
                             ScaleKind b_kind, const std::string& order, DType dtype) {
  return scaled_case({dense_case(size, dtype, order)}, a_kind, b_kind);
}

ScaledCase random_scaled_case(Random& random, Index work) {
  const bool is_gathered = random.one_in(2);
  GemmSize size;
  do {
    size = random_size(random, work);
    if (random.one_in(3)) size.m = random.pick({1, 1, 1, 2, 5, 16, 128});
    if (random.one_in(2)) (random.one_in(3) ? size.n : size.k) += 128 * random.between(1, 3);
    if (is_gathered && size.batch.size() < 3) size.batch.push_back(random.between(1, 20));
  } while (work_of(size) > work);

  const auto any_kind = [&] { return scale_kinds[random.between(0, std::ssize(scale_kinds) - 1)]; };
  const auto a_kind = random.one_in(3) ? std::nullopt : std::optional(any_kind());
  const ScaleKind b_kind = any_kind();
  ScaledCase call = scaled_case(
      is_gathered ? random_gather_case(random, size) : GatherCase{random_case(random, size)},
      a_kind, b_kind);
  if (call.a) vary_scales(random, call.a->scales);
  vary_scales(random, call.b.scales);
  call.is_exact = random.one_in(3);
  return call;
}

PreparedScaled::PreparedScaled(Random& random, const ScaledCase& call)
    : call_(call), a_(call.a), b_(call.b), product_(random, call.product, draw_operands(random)) {}

KnownWeights PreparedScaled::draw_operands(Random& random) {
  const Layout& a = call_.a ? call_.a->codes : call_.product.gemm.a;
  KnownWeights known{.op = "scaled_mm"};
  draw_codes(random, call_, b_);
  for (const DecodedWeight& weight : decoded_elements(b_)) {
    known.values.push_back(weight.value());
    if (!a_) known.errors.push_back(weight.allowed_error(a.dtype));
  }
  // The rounding errors of equal terms add up, where others cancel.
  if (repeats_along(a, 1) && repeats_along(call_.b.codes, 2)) {
    known.relative_error = 0x1p-24 * static_cast<double>(a.shape[a.shape.size() - 1]);
  }
  if (!a_) return known;
  draw_codes(random, call_, *a_);
  for (const DecodedWeight& element : decoded_elements(*a_)) {
    known.a_values.push_back(element.value());
  }
  // Tensor cores cut each of 128 terms 13 bits below the largest. With codes from the whole range,
  // about one sum in a million loses more than 2^-10.
  if (on_gpu() && !call_.is_exact) known.relative_error += 0x1p-9;
  return known;
}

GatherRunner PreparedScaled::with_codes(const ScaledRunner& run) const {
  return [&](const ConstView& a, const ConstView&, const View& out, const GatherMmOptions& given) {
    run(a_ ? ConstView(a_->codes) : a, b_.codes,
        a_ ? std::optional(ConstView(a_->scales)) : std::nullopt, b_.scales, out,
        {given.lhs_indices, given.rhs_indices, given.c, given.c_indices, given.activation,
         given.precision});
  };
}

void PreparedScaled::check(const ScaledRunner& run, const std::string& label) {
  std::string arrays = describe("b's codes", call_.b.codes) + describe("b_scales", call_.b.scales);
  if (call_.a)
    arrays += describe("a's codes", call_.a->codes) + describe("a_scales", call_.a->scales);
  product_.check(with_codes(run), (call_.is_exact ? "exact" : "rounded") + arrays + "\n  " + label);
}

void run_scaled_mm(const ConstView& a, const ConstView& b, const std::optional<ConstView>& a_scales,
                   const ConstView& b_scales, const View& out, const ScaledMmOptions& options) {
  scaled_mm(a, b, a_scales, b_scales, out, options);
}

}  // namespace wootz::test
