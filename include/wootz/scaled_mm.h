#pragma once

#include <optional>

#include "wootz/matmul.h"

namespace wootz {

/// The rows and the columns that share a scale: 1, 128, or empty for the whole axis.
struct QuantizeFp8Options {
  std::optional<std::int64_t> block_rows = 1;
  std::optional<std::int64_t> block_columns = 128;
};

/// The indices are those of gather_mm, and pick scales with their matrices.
struct ScaledMmOptions {
  std::optional<ConstView> lhs_indices = {};
  std::optional<ConstView> rhs_indices = {};
  std::optional<ConstView> c = {};
  std::optional<ConstView> c_indices = {};
  Activation activation = Activation::none;
  Precision precision = Precision::float32;
};

/// Gives float8_e4m3fn codes, and float32 scales that take each block's largest magnitude to 448.
void quantize_fp8(const ConstView& x, const View& codes, const View& scales,
                  const QuantizeFp8Options& options = {}, const Context& context = {});

/// gather_mm on float8_e4m3fn codes times the scales of their blocks. Without `a_scales`, `a` is
/// an ordinary array.
void scaled_mm(const ConstView& a, const ConstView& b, const std::optional<ConstView>& a_scales,
               const ConstView& b_scales, const View& out, const ScaledMmOptions& options = {},
               const Context& context = {});

/// The shapes of the scales, and of the product. These check the inputs as the operators do.
Dims quantize_fp8_shape(const ConstView& x, const QuantizeFp8Options& options = {});
Dims scaled_mm_shape(const ConstView& a, const ConstView& b,
                     const std::optional<ConstView>& a_scales, const ConstView& b_scales,
                     const ScaledMmOptions& options = {});

}  // namespace wootz
