#pragma once

#include <optional>
#include <variant>

#include "wootz/matmul.h"

namespace wootz {

enum class QuantizationMode { affine, mxfp4, mxfp8, nvfp4 };

/// A format of quantized weights. docs/quantized.md has the layouts, which are MLX's.
struct Quantization {
  std::optional<int> group_size = {};  ///< Empty is the mode's default, as for `bits`.
  std::optional<int> bits = {};
  QuantizationMode mode = QuantizationMode::affine;
  /// For nvfp4: a number, or a float32 array that broadcasts to the batch axes of the weights.
  std::variant<std::monostate, float, ConstView> global_scale = {};
};

/// Matrices whose last axis is packed into 32-bit words, with a scale for each group along it.
template <class Array>
struct QuantizedArrays {
  Array w;
  Array scales;
  std::optional<Array> biases = {};  ///< In the affine mode.
};

using QuantizedView = QuantizedArrays<View>;
using ConstQuantizedView = QuantizedArrays<ConstView>;

struct QuantizedMatmulOptions {
  bool transpose = true;  ///< The weights are (N, K), and otherwise (K, N).
  Quantization quantization = {};
  std::optional<ConstView> c = {};
  Activation activation = Activation::none;
  Precision precision = Precision::float32;
};

/// The indices are those of gather_mm.
struct GatherQmmOptions {
  std::optional<ConstView> lhs_indices = {};
  std::optional<ConstView> rhs_indices = {};
  bool transpose = true;
  Quantization quantization = {};
  bool sorted_indices = false;
  std::optional<ConstView> c = {};
  std::optional<ConstView> c_indices = {};
  Activation activation = Activation::none;
  Precision precision = Precision::float32;
};

void quantize(const ConstView& w, const QuantizedView& out, const Quantization& quantization = {},
              const Context& context = {});

/// Each value is computed in float32, and rounded once to the type of `out`.
void dequantize(const ConstQuantizedView& weights, const View& out,
                const Quantization& quantization = {}, const Context& context = {});

/// addmm on the dequantized weights, which are read as they lie.
void quantized_matmul(const ConstView& x, const ConstQuantizedView& weights, const View& out,
                      const QuantizedMatmulOptions& options = {}, const Context& context = {});

/// gather_mm on the dequantized weights.
void gather_qmm(const ConstView& x, const ConstQuantizedView& weights, const View& out,
                const GatherQmmOptions& options = {}, const Context& context = {});

/// The results' shapes. These check the inputs as the operators do.
QuantizedArrays<Dims> quantize_shape(const ConstView& w, const Quantization& quantization = {});
Dims dequantize_shape(const ConstQuantizedView& weights, const Quantization& quantization = {});
Dims quantized_matmul_shape(const ConstView& x, const ConstQuantizedView& weights,
                            const QuantizedMatmulOptions& options = {});
Dims gather_qmm_shape(const ConstView& x, const ConstQuantizedView& weights,
                      const GatherQmmOptions& options = {});

}  // namespace wootz
