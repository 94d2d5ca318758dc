#pragma once

// `input` is (N, ..., C), `weight` is (O, ..., C / groups) and the result is (N, ..., O), with one
// to three spatial axes in the middle. An option of type Dims holds one value for all of those
// axes, or one for each. No value may pass 2^31 - 1 in size.

#include <cstdint>
#include <optional>

#include "wootz/matmul.h"

namespace wootz {

struct ConvOptions {
  Dims stride = {1};
  Dims padding = {0};   ///< Zeros on both sides. A negative value crops.
  Dims dilation = {1};  ///< The distance between the filter's taps.
  std::int64_t groups = 1;
  std::optional<ConstView> bias = {};  ///< (O,)
  Activation activation = Activation::none;
  Precision precision = Precision::float32;
};

/// `stride`, `padding` and `dilation` are those of the convolution that is transposed.
struct ConvTransposeOptions {
  Dims stride = {1};
  Dims padding = {0};
  Dims dilation = {1};
  Dims output_padding = {0};  ///< More outputs at the high end.
  std::int64_t groups = 1;
  std::optional<ConstView> bias = {};
  Activation activation = Activation::none;
  Precision precision = Precision::float32;
};

struct ConvGeneralOptions {
  Dims stride = {1};
  Dims padding = {0};      ///< Applies after `input_dilation`.
  Dims padding_high = {};  ///< If not empty, it replaces `padding` at the high end.
  Dims kernel_dilation = {1};
  Dims input_dilation = {1};  ///< The distance between the input's samples, with zeros between.
  std::int64_t groups = 1;
  bool flip = false;  ///< Reverses the filter along its spatial axes.
  std::optional<ConstView> bias = {};
  Activation activation = Activation::none;
  Precision precision = Precision::float32;
};

/// The wanted gradients. Each has the shape of its input, and any of the three float types.
struct ConvGradients {
  std::optional<View> input = {};
  std::optional<View> weight = {};
  std::optional<View> bias = {};  ///< (O,). It needs no `bias` in the options.
};

/// out = activation(the cross-correlation of `input` with `weight` + bias). A filter that is larger
/// than the padded input throws ValueError.
void conv1d(const ConstView& input, const ConstView& weight, const View& out,
            const ConvOptions& options = {}, const Context& context = {});
void conv2d(const ConstView& input, const ConstView& weight, const View& out,
            const ConvOptions& options = {}, const Context& context = {});
void conv3d(const ConstView& input, const ConstView& weight, const View& out,
            const ConvOptions& options = {}, const Context& context = {});

/// Tap t carries input i to output i * stride + t * dilation - padding.
void conv_transpose1d(const ConstView& input, const ConstView& weight, const View& out,
                      const ConvTransposeOptions& options = {}, const Context& context = {});
void conv_transpose2d(const ConstView& input, const ConstView& weight, const View& out,
                      const ConvTransposeOptions& options = {}, const Context& context = {});
void conv_transpose3d(const ConstView& input, const ConstView& weight, const View& out,
                      const ConvTransposeOptions& options = {}, const Context& context = {});

/// All of the above are cases of this one.
void conv_general(const ConstView& input, const ConstView& weight, const View& out,
                  const ConvGeneralOptions& options = {}, const Context& context = {});

/// The backward passes, for any number of axes. The inputs and `options` are those of the forward
/// call, and `d_out` is its result's gradient. An activation makes them repeat the forward pass.
/// Without one, `d_input` reads nothing of `input`, and `d_weight` nothing of `weight`.
void conv_backward(const ConstView& input, const ConstView& weight, const ConstView& d_out,
                   const ConvGradients& gradients, const ConvOptions& options = {},
                   const Context& context = {});
void conv_transpose_backward(const ConstView& input, const ConstView& weight,
                             const ConstView& d_out, const ConvGradients& gradients,
                             const ConvTransposeOptions& options = {}, const Context& context = {});
void conv_general_backward(const ConstView& input, const ConstView& weight, const ConstView& d_out,
                           const ConvGradients& gradients, const ConvGeneralOptions& options = {},
                           const Context& context = {});

/// The result's shape. These check the inputs as the operators do, so call them before allocating.
Dims conv1d_shape(const ConstView& input, const ConstView& weight, const ConvOptions& options = {});
Dims conv2d_shape(const ConstView& input, const ConstView& weight, const ConvOptions& options = {});
Dims conv3d_shape(const ConstView& input, const ConstView& weight, const ConvOptions& options = {});
Dims conv_transpose1d_shape(const ConstView& input, const ConstView& weight,
                            const ConvTransposeOptions& options = {});
Dims conv_transpose2d_shape(const ConstView& input, const ConstView& weight,
                            const ConvTransposeOptions& options = {});
Dims conv_transpose3d_shape(const ConstView& input, const ConstView& weight,
                            const ConvTransposeOptions& options = {});
Dims conv_general_shape(const ConstView& input, const ConstView& weight,
                        const ConvGeneralOptions& options = {});

}  // namespace wootz
