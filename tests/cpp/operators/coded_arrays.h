#pragma once

// Quantized weights on the test device, and a decoder that shares nothing with the library's.

#include <string>

#include "operators/array.h"
#include "wootz/quantized.h"

namespace wootz::test {

struct WeightFormat {
  QuantizationMode mode = QuantizationMode::affine;
  int bits = 4;
  int group = 64;

  bool is_affine() const { return mode == QuantizationMode::affine; }
};

inline constexpr WeightFormat mxfp4_format{QuantizationMode::mxfp4, 4, 32};
inline constexpr WeightFormat mxfp8_format{QuantizationMode::mxfp8, 8, 32};
inline constexpr WeightFormat nvfp4_format{QuantizationMode::nvfp4, 4, 16};

constexpr WeightFormat affine_format(int bits, int group) {
  return {QuantizationMode::affine, bits, group};
}

/// Every mode, width and group size.
std::vector<WeightFormat> all_weight_formats();
/// Every mode and width, with the group sizes in turn.
std::vector<WeightFormat> sample_weight_formats();
WeightFormat random_weight_format(Random& random);

/// What a code means before its scale, and what a scale's byte means in a float mode.
double code_value(const WeightFormat& format, Index code);
double scale_value(const WeightFormat& format, Index byte);

/// Codes to the words of a little-endian stream, and back, a bit at a time.
std::vector<Index> pack_codes(const std::vector<Index>& codes, int bits);
std::vector<Index> unpack_codes(const std::vector<Index>& words, int bits);

struct CodedLayouts {
  WeightFormat format = {};
  Layout w = {};
  Layout scales = {};
  std::optional<Layout> biases = {};
  std::optional<float> global_number = {};
  std::optional<Layout> global_array = {};
};

/// `shape` is that of the values. `dtype` is that of affine scales and biases.
CodedLayouts dense_coded_layouts(const WeightFormat& format, const Dims& shape, DType dtype);
/// Any strides, types that are usually `dtype`, and in nvfp4 any kind of global scale.
CodedLayouts random_coded_layouts(Random& random, const WeightFormat& format, const Dims& shape,
                                  DType dtype, bool is_input = true);

std::string describe(const CodedLayouts& layouts);

/// A value is (code * scale + bias) * factor.
struct DecodedWeight {
  double code, scale, bias, factor;

  double value() const { return (code * scale + bias) * factor; }
  /// How far from it the value may be that a product of that type takes in its place.
  double allowed_error(DType dtype) const;
};

class CodedArrays {
 public:
  explicit CodedArrays(const CodedLayouts& layouts);

  /// With `is_exact`, affine values need no rounding in any type. NaN is never drawn.
  void randomize(Random& random, bool is_exact);
  /// For each matrix, or one for all.
  void set_global_scales(const std::vector<double>& values);

  /// Reads the arrays, and gives the weights in row-major order.
  std::vector<DecodedWeight> decoded() const;

  QuantizedView outputs() const;
  ConstQuantizedView inputs() const { return {w, scales, view_of(biases)}; }
  Quantization quantization() const;

  Array w, scales;
  std::optional<Array> biases;

 private:
  std::vector<double> factors() const;

  CodedLayouts layouts_;
  std::optional<Array> global_array_;
};

}  // namespace wootz::test
