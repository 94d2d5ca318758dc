#pragma once

#include "wootz/gate.h"
#include "wootz/quantized.h"

namespace wootz {

/// One projection of E experts, from K inputs to N outputs.
struct ExpertWeights {
  /// (E, N, K) floats in any strides, float8_e4m3fn codes, or words that are packed along K. The
  /// width and the group size of those follow from the shapes.
  ConstView w;
  std::optional<ConstView> bias = {};  ///< (E, N)
  /// As `quantize` or `quantize_fp8` gives them for `w`.
  std::optional<ConstView> scales = {};
  // The rest is for packed words.
  std::optional<ConstView> offsets = {};  ///< The `biases` that `quantize` gives.
  QuantizationMode mode = QuantizationMode::affine;
  std::optional<ConstView> global_scale = {};
};

/// The arrays that both passes read.
struct ExpertInputs {
  ConstView x;       ///< (T, H)
  ConstView ids;     ///< (T, top_k), of any integer type.
  ConstView shares;  ///< (T, top_k)
  ExpertWeights up;
  ExpertWeights down;
};

struct ExpertLayerOptions {
  Gate gate = {};
  /// Rounds what 8-bit weights multiply to 8 bits too, which is faster with many tokens.
  bool quantizes_activations = false;
  Precision precision = Precision::float32;
  /// Receives what `up` yields, for the backward pass: (T, top_k, N), contiguous, and of the type
  /// `expert_layer_dtype`. That pass does not read this field.
  std::optional<View> projections = {};
};

/// Each has the shape of its array. Those that are empty are not computed.
struct ExpertGradients {
  std::optional<View> d_x = {};
  std::optional<View> d_shares = {};
  std::optional<View> d_up = {};
  std::optional<View> d_down = {};
  std::optional<View> d_up_bias = {};
  std::optional<View> d_down_bias = {};
};

/// out[t] = the sum over j of shares[t, j] * down[e](gate(up[e](x[t]))), with e = ids[t, j].
/// An id of -1 adds nothing. Any other id out of range throws IndexError on the CPU, and makes that
/// token's result NaN on a GPU.
void expert_layer(const ExpertInputs& inputs, const View& out,
                  const ExpertLayerOptions& options = {}, const Context& context = {});

/// On a GPU, an id out of range counts as -1.
void expert_layer_backward(const ExpertInputs& inputs, const ConstView& projections,
                           const ConstView& d_out, const ExpertGradients& gradients,
                           const ExpertLayerOptions& options = {}, const Context& context = {});

/// The result's shape. It checks the inputs as the operator does.
Dims expert_layer_shape(const ExpertInputs& inputs, const ExpertLayerOptions& options = {});

/// The type of the values between the steps: that of `x` if ordinary weights have it too, and
/// otherwise float32.
DType expert_layer_dtype(const ExpertInputs& inputs);

}  // namespace wootz
