#include "operators/masked_case.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "check.h"

namespace wootz::test {
namespace {

Index rows_of(const Layout& array) { return array.shape[array.shape.size() - 2]; }
Index columns_of(const Layout& array) { return array.shape[array.shape.size() - 1]; }

/// The shape that the mask of one of the case's arrays broadcasts to.
Dims mask_shape(const MaskedCase& call, const Layout& array) {
  const auto blocks = [&](Index extent) {
    return (extent + call.block_size - 1) / call.block_size;
  };
  return joined(batch_of(call.gemm.out.shape), {blocks(rows_of(array)), blocks(columns_of(array))});
}

/// A mask, broadcast. An absent one holds ones.
class Factors {
 public:
  Factors(const MaskedCase& call, const Layout& array, const std::optional<MaskInput>& mask)
      : shape_{.shape = mask_shape(call, array)} {
    for (const Index i : broadcast_positions(mask ? mask->layout.shape : Dims{}, shape_.shape)) {
      values_.push_back(mask ? mask->values[i] : 1);
    }
  }

  double at(Index result, Index row, Index column) const {
    return values_[(result * rows_ + row) * columns_ + column];
  }

 private:
  Layout shape_;
  Index rows_ = rows_of(shape_);
  Index columns_ = columns_of(shape_);
  std::vector<double> values_;
};

/// For each result, the position of the array's matrix.
std::vector<Index> matrices_of(const MaskedCase& call, const Layout& array) {
  return broadcast_positions(batch_of(array.shape), batch_of(call.gemm.out.shape));
}

/// For each element of the array, whether the mask keeps its address for some result.
std::vector<bool> kept_elements(const MaskedCase& call, const Layout& array,
                                const std::optional<MaskInput>& mask) {
  const std::vector<Index> offsets = all_offsets(
      array.shape, array.strides.empty() ? row_major_strides(array.shape) : array.strides);
  if (offsets.empty()) return {};
  const auto [lowest, highest] = std::ranges::minmax(offsets);
  std::vector<bool> addresses(highest - lowest + 1);
  const Factors factors(call, array, mask);
  const Index rows = rows_of(array);
  const Index columns = columns_of(array);
  Index result = 0;
  for (const Index matrix : matrices_of(call, array)) {
    for (Index i = 0; i < rows * columns; ++i) {
      if (factors.at(result, i / columns / call.block_size, i % columns / call.block_size) != 0) {
        addresses[offsets[matrix * rows * columns + i] - lowest] = true;
      }
    }
    ++result;
  }
  std::vector<bool> kept(offsets.size());
  for (std::size_t i = 0; i < kept.size(); ++i) kept[i] = addresses[offsets[i] - lowest];
  return kept;
}

void spoil_dropped(Array& operand, const std::vector<bool>& kept) {
  std::vector<double> values = operand.values();
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!kept[i]) values[i] = NAN;
  }
  operand.set(values);
}

/// Every sum that the first step of K reaches becomes NaN.
void add_non_finite(Array& operand, const Layout& layout, bool is_a) {
  std::vector<double> values = operand.values();
  for (Index i = 0; i < std::ssize(values); ++i) {
    const Index step = is_a ? i % columns_of(layout) : i / columns_of(layout) % rows_of(layout);
    if (step % 16 == 0) values[i] = is_a ? INFINITY : NAN;
  }
  operand.set(values);
}

/// Allows for an operand that is rounded to an input type once for each mask that multiplies.
BlockFactors allowed_errors(const MaskedCase& call) {
  BlockFactors factors{.block_size = call.block_size};
  for (const auto* mask : {&call.mask_lhs, &call.mask_rhs}) {
    if (!*mask || (*mask)->layout.dtype == DType::boolean) continue;
    const DType a = call.gemm.a.dtype;
    const DType b = call.gemm.b.dtype;
    factors.relative_error += std::max(spacing(a, 1), spacing(b, 1)) / 2;
    // A subnormal's error, times the largest values of the two other masks.
    factors.absolute_error += 9 * std::max(spacing(a, 0), spacing(b, 0)) / 2;
  }
  return factors;
}

double random_factor(Random& random, DType dtype) {
  if (dtype == DType::boolean) return 1;
  const double sign = dtype < DType::uint8 && random.one_in(3) ? -1 : 1;
  if (dtype > DType::boolean) return sign * random.between(1, 3);
  const double size = random.one_in(4) ? 1 : 1.5 + 1.25 * random.real();
  return sign * (dtype == DType::float64 ? size : round_to(dtype, size));
}

std::string describe_mask(const char* name, const std::optional<MaskInput>& mask) {
  return mask ? describe(name, mask->layout) : "";
}

}  // namespace

void upload(const std::optional<MaskInput>& mask, std::optional<Array>& array) {
  if (!mask) return;
  const DType dtype = mask->layout.dtype;
  if (dtype <= DType::bfloat16) return array.emplace(mask->layout).set(mask->values);
  std::vector<Index> bits(mask->values.size());
  std::ranges::transform(mask->values, bits.begin(), [&](double value) {
    return dtype == DType::float64 ? std::bit_cast<Index>(value) : static_cast<Index>(value);
  });
  array.emplace(mask->layout).set_integers(bits);
}

MaskInput random_mask(Random& random, const Layout& layout, const MaskKind& kind) {
  MaskInput mask{layout, std::vector<double>(element_count(layout.shape))};
  for (Index i = 0; i < std::ssize(mask.values); ++i) {
    const bool is_kept =
        kind.keeps ? kind.keeps(i / columns_of(layout) % rows_of(layout), i % columns_of(layout))
                   : std::abs(random.real()) < kind.density;
    // A negative zero drops a block too.
    mask.values[i] = is_kept ? random_factor(random, layout.dtype) : random.pick({0.0, -0.0});
  }
  return mask;
}

MaskedCase masked_case(Random& random, const GemmCase& gemm, int block_size,
                       const MaskKinds& kinds) {
  MaskedCase call{gemm, block_size};
  const auto draw = [&](const Layout& array, const MaskKind& kind) {
    return random_mask(random, {kind.dtype, mask_shape(call, array)}, kind);
  };
  if (kinds.out) call.mask_out = draw(gemm.out, *kinds.out);
  if (kinds.lhs) call.mask_lhs = draw(gemm.a, *kinds.lhs);
  if (kinds.rhs) call.mask_rhs = draw(gemm.b, *kinds.rhs);
  return call;
}

MaskedCase random_masked_case(Random& random, Index work) {
  const int block_size = random.pick({32, 32, 32, 64, 64, 128});
  GemmSize size;
  do {
    size = random_size(random, work);
  } while (size.k == 0 || std::max({size.m, size.n, size.k}) <= block_size);

  const GemmCase gemm = random_case(random, size);
  MaskedCase call{{gemm.a, gemm.b, gemm.out}, block_size};
  const auto draw = [&](const Layout& array) {
    const auto dtype =
        random.one_in(2) ? DType::boolean : static_cast<DType>(random.between(0, 12));
    Dims shape = mask_shape(call, array);
    if (random.one_in(2)) shape = random_broadcast(random, shape);
    const Layout layout = random_layout(random, dtype, shape, false);
    return random_mask(random, layout, {random.pick({0.2, 0.5, 0.5, 0.8, 1.0})});
  };
  const Index given = random.between(1, 7);
  if ((given & 1) != 0) call.mask_out = draw(gemm.out);
  if ((given & 2) != 0) call.mask_lhs = draw(gemm.a);
  if ((given & 4) != 0) call.mask_rhs = draw(gemm.b);
  return call;
}

PreparedMasked::PreparedMasked(Random& random, const MaskedCase& call)
    : call_(call), operands_(random, call.gemm) {
  upload(call.mask_out, mask_out_);
  upload(call.mask_lhs, mask_lhs_);
  upload(call.mask_rhs, mask_rhs_);
  const GemmCase& gemm = call.gemm;
  if (call.has_non_finite) {
    add_non_finite(operands_.a, gemm.a, true);
    add_non_finite(operands_.b, gemm.b, false);
    operands_.expected = {nullptr, operands_.a, operands_.b, gemm.out.dtype, gemm.options};
  }
  if (call.mask_lhs) spoil_dropped(operands_.a, kept_elements(call, gemm.a, call.mask_lhs));
  if (call.mask_rhs) spoil_dropped(operands_.b, kept_elements(call, gemm.b, call.mask_rhs));

  const Factors out(call, gemm.out, call.mask_out);
  const Factors lhs(call, gemm.a, call.mask_lhs);
  const Factors rhs(call, gemm.b, call.mask_rhs);
  const std::vector<Index> a = matrices_of(call, gemm.a);
  const std::vector<Index> b = matrices_of(call, gemm.b);
  BlockFactors factors = allowed_errors(call);
  for (Index i = 0; i < std::ssize(a); ++i) {
    factors.of = [&](Index row, Index step, Index column) {
      return out.at(i, row, column) * lhs.at(i, row, step) * rhs.at(i, step, column);
    };
    operands_.expected.add_product({a[i], b[i]}, 0, columns_of(gemm.a), factors);
  }
}

void PreparedMasked::visit(const MaskedRunner& run) const {
  run(operands_.a, operands_.b, operands_.out,
      {call_.block_size, view_of(mask_out_), view_of(mask_lhs_), view_of(mask_rhs_),
       call_.gemm.options.precision});
}

void PreparedMasked::check(const MaskedRunner& run, const std::string& label) {
  operands_.reset_out();
  visit(run);
  const std::string description = describe(call_.gemm) + describe_mask("mask_out", call_.mask_out) +
                                  describe_mask("mask_lhs", call_.mask_lhs) +
                                  describe_mask("mask_rhs", call_.mask_rhs) + "\n  block_size " +
                                  std::to_string(call_.block_size) + "\n  " + label;
  if (!call_.has_non_finite || !(call_.mask_lhs || call_.mask_rhs)) {
    return operands_.expected.compare(operands_.out, description);
  }
  const std::vector<double> results = operands_.out.values();
  const std::vector<bool> kept = kept_elements(call_, call_.gemm.out, call_.mask_out);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!kept[i] && results[i] != 0) fail("a dropped block is not zero" + description);
  }
}

void run_block_masked_mm(const ConstView& a, const ConstView& b, const View& out,
                         const BlockMaskedMmOptions& options) {
  block_masked_mm(a, b, out, options);
}

}  // namespace wootz::test
