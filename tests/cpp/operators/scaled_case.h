#pragma once

#include "operators/gather_case.h"
#include "wootz/scaled_mm.h"

namespace wootz::test {

/// The elements that share a scale, in the terms of either operand. 0 is the whole axis.
struct ScaleKind {
  Index outer;  ///< Along M or N.
  Index along_k;
};

inline constexpr ScaleKind per_tensor{0, 0};
inline constexpr ScaleKind per_line{1, 0};
inline constexpr ScaleKind per_group{1, 128};
inline constexpr ScaleKind per_block{128, 128};
inline constexpr ScaleKind scale_kinds[] = {per_tensor, per_line, per_group,
                                            per_block,  {128, 0}, {0, 128}};

struct ScaledLayouts {
  Layout codes = {};
  Layout scales = {};
};

/// A call of `scaled_mm`.
struct ScaledCase {
  GatherCase product = {};  ///< Where an operand is coded, it stands for the decoded values.
  std::optional<ScaledLayouts> a = {};
  ScaledLayouts b = {};
  bool is_exact = false;  ///< Small integers and powers of two, which tightens the tolerance.
  int scale_spread = 4;   ///< In powers of two.
  bool has_nan_codes = false;
};

/// Codes take the strides of the product's operands, and get dense float32 scales. Without
/// `a_kind`, `a` stays an ordinary array.
ScaledCase scaled_case(GatherCase product, std::optional<ScaleKind> a_kind, ScaleKind b_kind);

/// `order` is as for `dense_case`, and `dtype` is that of the result and of an ordinary `a`.
ScaledCase dense_scaled_case(const GemmSize& size, std::optional<ScaleKind> a_kind,
                             ScaleKind b_kind, const std::string& order = "NT",
                             DType dtype = DType::bfloat16);

/// Any scales, types, layouts, broadcasting and epilogue, and in half of the cases index arrays.
ScaledCase random_scaled_case(Random& random, Index work);

/// Codes and scales on the test device.
struct ScaledArrays {
  explicit ScaledArrays(const ScaledLayouts& layouts)
      : codes(layouts.codes), scales(layouts.scales) {}

  Array codes, scales;
};

using ScaledRunner = std::function<void(
    const ConstView& a, const ConstView& b, const std::optional<ConstView>& a_scales,
    const ConstView& b_scales, const View& out, const ScaledMmOptions& options)>;

/// The arrays of a case, filled with random data, and its float64 reference.
class PreparedScaled {
 public:
  PreparedScaled(Random& random, const ScaledCase& call);

  /// Passes the arrays to `run`, and checks nothing.
  void visit(const ScaledRunner& run) const { product_.visit(with_codes(run)); }

  /// As for PreparedGather.
  void check(const ScaledRunner& run, const std::string& label = "");

 private:
  KnownWeights draw_operands(Random& random);
  GatherRunner with_codes(const ScaledRunner& run) const;

  ScaledCase call_;
  std::optional<ScaledArrays> a_;
  ScaledArrays b_;
  PreparedGather product_;
};

void run_scaled_mm(const ConstView& a, const ConstView& b, const std::optional<ConstView>& a_scales,
                   const ConstView& b_scales, const View& out, const ScaledMmOptions& options);

inline void check_case(Random& random, const ScaledCase& call,
                       const ScaledRunner& run = run_scaled_mm) {
  PreparedScaled(random, call).check(run);
}

}  // namespace wootz::test
