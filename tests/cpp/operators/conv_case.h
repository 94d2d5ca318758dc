#pragma once

#include <functional>

#include "operators/gemm_case.h"
#include "ops/conv.h"

namespace wootz::test {

enum class Storage {
  dense,           ///< Channels last, at an address that is aligned to 16 bytes.
  channels_first,  ///< As PyTorch stores it by default.
  sliced,          ///< Channels last, and every axis cut from a longer one, still aligned.
  odd,             ///< Channels last, with odd strides at an odd address.
  reversed,        ///< Every stride is negative.
  random,          ///< As `random_layout` draws it.
};

Layout layout_of(Random& random, Storage storage, DType dtype, const Dims& shape, bool is_input);

/// A call of `conv_general`. An option holds one value for all axes, or one for each.
struct ConvCase {
  Index batch = 1;
  Dims size = {};      ///< The input's spatial extents.
  Index channels = 1;  ///< Of all groups together.
  Index filters = 1;   ///< Of all groups together.
  Dims taps = {1};
  Dims stride = {1};
  Dims padding = {0};
  Dims padding_high = {};  ///< Empty means as `padding`.
  Dims dilation = {1};
  Dims input_dilation = {1};
  Index groups = 1;
  bool flip = false;
  bool has_bias = false;
  Activation activation = Activation::none;
  DType dtype = DType::bfloat16;  ///< Of every array that has no type of its own.
  std::optional<DType> weight_dtype = {};
  std::optional<DType> out_dtype = {};
  std::optional<DType> bias_dtype = {};
  Storage input_storage = Storage::dense;
  Storage weight_storage = Storage::dense;  ///< And the bias's.
  Storage out_storage = Storage::dense;
  Precision precision = Precision::float32;
  /// Makes a few inputs NaN, which must reach exactly the results that read them.
  bool has_nans = false;
};

/// The case that computes the transposed convolution with the stride and padding of `call`.
ConvCase transposed(ConvCase call, const Dims& output_padding = {0});

/// Any options, types and layouts, with at most about `work` multiplications.
ConvCase random_conv_case(Random& random, Index work);

using ConvRunner = std::function<void(const ConstView& input, const ConstView& weight,
                                      const View& out, const ConvGeneralOptions& options)>;

/// The arrays of a case, filled with random data, and its float64 reference.
class PreparedConv {
 public:
  PreparedConv(Random& random, const ConvCase& call);

  /// Passes the arrays to `run`, and checks nothing.
  void visit(const ConvRunner& run) const;

  /// Poisons the output, runs, and compares every result. A failure's message includes `label`.
  void check(const ConvRunner& run, const std::string& label = "");

 protected:
  /// A tap and the pixel of an image that it meets, by their row-major positions.
  struct Term {
    Index tap, pixel;
  };

  /// The terms of an output pixel, straight from the definition.
  std::vector<Term> terms_of(Index position) const;
  ConvGeneralOptions options() const;
  [[noreturn]] void fail_at(const std::string& name, const Dims& shape, Index position,
                            double result, double expected, const std::string& label) const;

  ConvCase call_;  ///< With a value for each axis.
  Layout input_layout_, weight_layout_, out_layout_;
  Array input_, weight_, out_;
  std::optional<Array> bias_;
  std::vector<double> sums_, errors_;  ///< Before the activation.

 private:
  void compute_sums();
  bool may_be_nan(Index position) const;
};

void run_conv_general(const ConstView& input, const ConstView& weight, const View& out,
                      const ConvGeneralOptions& options);

inline void check_case(Random& random, const ConvCase& call,
                       const ConvRunner& run = run_conv_general) {
  PreparedConv(random, call).check(run);
}

}  // namespace wootz::test
