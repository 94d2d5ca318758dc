#pragma once

#include <optional>
#include <vector>

#include "operators/device_memory.h"
#include "ops/indexing.h"

namespace wootz::test {

/// The distance between the values of a type around `x`.
double spacing(DType dtype, double x);

/// The nearest value of the type. Ties go to the even one.
double round_to(DType dtype, double x);

/// The value of a float16 or bfloat16 bit pattern.
double decode(DType dtype, std::uint16_t bits);

double e4m3_value(Index byte);

struct Layout {
  DType dtype = DType::float32;
  Dims shape = {};
  Dims strides = {};  ///< Empty means row-major.
  Index guard = 0;    ///< Elements before and after the array.
};

/// Strides that are dense, permuted, padded, stepped or reversed. Only inputs get zero strides.
Layout random_layout(Random& random, DType dtype, const Dims& shape, bool is_input);

/// An array on the test device. All its memory starts as NaN, with the gaps and the guard bands.
class Array {
 public:
  explicit Array(const Layout& layout);
  Array(const Layout& layout, const std::vector<double>& values) : Array(layout) { set(values); }

  operator View() const { return view_; }
  operator ConstView() const { return view_; }

  /// Takes values in row-major order, and rounds them.
  void set(const std::vector<double>& values);
  /// For an array of integers. Each value keeps as many of its low bits as fit.
  void set_integers(const std::vector<Index>& values);
  void fill(double value) { set(std::vector<double>(offsets_.size(), value)); }
  void randomize(Random& random);

  /// In row-major order. Fails the test if memory outside the array was written.
  std::vector<double> values() const;
  /// The same for integers, whose bits it reads as unsigned.
  std::vector<Index> integers() const;

 private:
  /// Fails the test unless `image`, with the array's own elements left out, is all poison.
  void check_guards(std::vector<std::uint16_t>& image) const;

  View view_;
  std::vector<Index> offsets_;  ///< From the start of the memory.
  std::uint16_t poison_;
  std::size_t bytes_;
  DeviceMemory memory_;
};

inline std::optional<ConstView> view_of(const std::optional<Array>& array) {
  if (!array) return std::nullopt;
  return static_cast<ConstView>(*array);
}

}  // namespace wootz::test
