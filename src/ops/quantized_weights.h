#pragma once

// The checks of a quantized format, and of the arrays that hold weights in it.

#include "ops/checks.h"
#include "ops/quantized_problem.h"
#include "wootz/quantized.h"

namespace wootz::detail {

/// A Quantization that is checked, with its defaults filled in. It refers to its arguments.
class CodingRules {
 public:
  CodingRules(const Checks& checks, const Quantization& quantization);

  /// Checks the input of `quantize`, and gives the shapes of its results.
  QuantizedArrays<Dims> check_plain(const ConstView& w) const;

  /// Checks weights on the device of `input`, and gives the shape of their values.
  Dims check_weights(const ConstQuantizedView& weights, const Argument& input) const;

  /// Checks that `out` can hold the results of `quantize`, and overlaps neither itself nor an
  /// input.
  void check_results(const ConstView& w, const ConstQuantizedView& out) const;

  /// Checks that `out` overlaps none of the arrays, the global scale included.
  void check_apart(const ConstView& out, const ConstQuantizedView& weights) const;

  /// Checked weights. The batch of `plain`, unless null, is joined with theirs.
  CodedMatrices matrices(const ConstQuantizedView& weights, Matrices* plain = nullptr) const;

 private:
  bool is_affine() const { return quantization_.mode == QuantizationMode::affine; }
  const ConstView* factors() const { return std::get_if<ConstView>(&quantization_.global_scale); }
  std::string describe() const;

  void check_rank(const ConstView& w) const;
  void check_types(const ConstQuantizedView& weights, const Argument& input) const;
  void check_global_scale(const Argument& weights) const;

  const Checks& checks_;
  const Quantization& quantization_;
  const char* mode_name_ = nullptr;
  Code code_ = Code::natural;
  int bits_ = 0;
  int group_ = 0;
};

}  // namespace wootz::detail
