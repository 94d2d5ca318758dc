#include "operators/array.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "check.h"

namespace wootz::test {
namespace {

struct Format {
  int fraction_bits;
  int largest_exponent;
};

Format format_of(DType dtype) {
  if (dtype == DType::float16) return {10, 15};
  return {dtype == DType::bfloat16 ? 7 : 23, 127};
}

// std::ldexp and std::ilogb would take a fifth of the tests' time.
double power_of_two(Index exponent) { return std::bit_cast<double>((exponent + 1023) << 52); }
int exponent_of(double x) { return (std::bit_cast<Index>(x) >> 52 & 2047) - 1023; }

// `x` is a value of the type.
std::uint16_t encode(DType dtype, double x) {
  if (dtype == DType::bfloat16) return std::bit_cast<std::uint32_t>(static_cast<float>(x)) >> 16;
  const int sign = std::signbit(x) ? 0x8000 : 0;
  if (!std::isfinite(x)) return sign | (std::isnan(x) ? 0x7E00 : 0x7C00);
  const double unit = spacing(dtype, x);
  return sign | ((exponent_of(unit) + 24) * 1024 + static_cast<int>(std::abs(x) / unit));
}

/// The nearest code. What is not finite becomes NaN.
unsigned char e4m3_code(double x) {
  if (!std::isfinite(x)) return 0x7F;
  const double magnitude = std::min(std::abs(x), 448.0);
  const int exponent = std::max(exponent_of(magnitude), -6);
  const auto steps = static_cast<int>(std::nearbyint(magnitude * power_of_two(3 - exponent)));
  return (std::signbit(x) ? 0x80 : 0) | ((exponent + 6) * 8 + steps);
}

std::vector<Index> offsets_in_memory(const View& view, Index guard) {
  std::vector<Index> offsets = all_offsets(view.shape, view.strides);
  const Index lowest = offsets.empty() ? 0 : *std::min_element(offsets.begin(), offsets.end());
  for (Index& offset : offsets) offset += guard - lowest;
  return offsets;
}

// A NaN in all three types. Neighbouring arrays get different ones, so that a stray copy shows.
std::uint16_t next_poison() {
  static std::atomic<int> arrays = 0;
  return 0x7FC1 + arrays++ % 32;
}

}  // namespace

double spacing(DType dtype, double x) {
  const auto [fraction_bits, largest] = format_of(dtype);
  return power_of_two(std::clamp(exponent_of(x), 1 - largest, largest) - fraction_bits);
}

double round_to(DType dtype, double x) {
  const double unit = spacing(dtype, x);
  const double rounded = std::nearbyint(x / unit) * unit;
  const bool overflows = std::abs(rounded) >= power_of_two(format_of(dtype).largest_exponent + 1);
  return overflows ? x * INFINITY : rounded;
}

double decode(DType dtype, std::uint16_t bits) {
  if (dtype == DType::bfloat16) return std::bit_cast<float>(std::uint32_t{bits} << 16);
  const double sign = bits >= 0x8000 ? -1 : 1;
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  if (exponent == 31) return fraction == 0 ? sign * INFINITY : NAN;
  return sign * (fraction + (exponent > 0 ? 1024 : 0)) * power_of_two(std::max(exponent, 1) - 25);
}

double e4m3_value(Index byte) {
  const int exponent = byte >> 3 & 15;
  const int fraction = byte & 7;
  if (exponent == 15 && fraction == 7) return NAN;
  const double magnitude =
      exponent == 0 ? fraction / 512.0 : (1 + fraction / 8.0) * power_of_two(exponent - 7);
  return byte >= 128 ? -magnitude : magnitude;
}

Layout random_layout(Random& random, DType dtype, const Dims& shape, bool is_input) {
  const int rank = shape.size();
  std::vector<int> fastest_first(rank);
  std::iota(fastest_first.rbegin(), fastest_first.rend(), 0);
  if (rank > 1 && random.one_in(2)) std::swap(fastest_first[0], fastest_first[1]);
  if (rank > 2 && random.one_in(4))
    std::swap(fastest_first[random.between(0, 1)], fastest_first[2]);

  Layout layout{dtype, shape, shape, is_input ? random.pick({0, 0, 3}) : random.pick({64, 67})};
  Index stride = random.one_in(10) ? 2 : 1;
  for (const int axis : fastest_first) {
    layout.strides[axis] = is_input && random.one_in(20) ? 0 : random.one_in(12) ? -stride : stride;
    stride = stride * std::max<Index>(shape[axis], 1) + random.pick({0, 0, 0, 1, 8});
  }
  return layout;
}

Array::Array(const Layout& layout)
    : view_{nullptr, layout.dtype, layout.shape,
            layout.strides.empty() ? row_major_strides(layout.shape) : layout.strides,
            test_device()},
      offsets_(offsets_in_memory(view_, layout.guard)),
      poison_(next_poison()),
      bytes_(size_of(layout.dtype) *
             (1 + layout.guard +
              (offsets_.empty() ? 0 : *std::max_element(offsets_.begin(), offsets_.end())))),
      memory_(bytes_) {
  view_.data = memory_.data() + (offsets_.empty() ? 0 : offsets_[0] * size_of(layout.dtype));
  set({});
}

void Array::set(const std::vector<double>& values) {
  CHECK(values.empty() || values.size() == offsets_.size());
  std::vector<std::uint16_t> image((bytes_ + 1) / 2, poison_);
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (view_.dtype == DType::float32) {
      const auto value = static_cast<float>(values[i]);
      std::memcpy(&image[2 * offsets_[i]], &value, sizeof value);
    } else if (view_.dtype == DType::float8_e4m3fn) {
      reinterpret_cast<unsigned char*>(image.data())[offsets_[i]] = e4m3_code(values[i]);
    } else {
      image[offsets_[i]] = encode(view_.dtype, round_to(view_.dtype, values[i]));
    }
  }
  memory_.write(0, image.data(), bytes_);
}

void Array::set_integers(const std::vector<Index>& values) {
  static_assert(std::endian::native == std::endian::little);
  CHECK(values.size() == offsets_.size());
  const Index size = size_of(view_.dtype);
  std::vector<std::uint16_t> image((bytes_ + 1) / 2, poison_);
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::memcpy(reinterpret_cast<char*>(image.data()) + offsets_[i] * size, &values[i], size);
  }
  memory_.write(0, image.data(), bytes_);
}

void Array::randomize(Random& random) {
  std::vector<double> values(offsets_.size());
  for (double& value : values) value = random.real();
  set(values);
}

std::vector<double> Array::values() const {
  if (view_.dtype == DType::float8_e4m3fn) {
    std::vector<double> decoded;
    for (const Index code : integers()) decoded.push_back(e4m3_value(code));
    return decoded;
  }
  std::vector<std::uint16_t> image(bytes_ / 2);
  memory_.read(0, image.data(), bytes_);
  const Index halves = size_of(view_.dtype) / 2;
  std::vector<double> values;
  values.reserve(offsets_.size());
  for (const Index offset : offsets_) {
    float single = 0;
    if (halves == 2) std::memcpy(&single, &image[2 * offset], sizeof single);
    values.push_back(halves == 2 ? single : decode(view_.dtype, image[offset]));
  }
  check_guards(image);
  return values;
}

std::vector<Index> Array::integers() const {
  std::vector<std::uint16_t> image((bytes_ + 1) / 2, poison_);
  memory_.read(0, image.data(), bytes_);
  const Index size = size_of(view_.dtype);
  std::vector<Index> values(offsets_.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::memcpy(&values[i], reinterpret_cast<char*>(image.data()) + offsets_[i] * size, size);
  }
  check_guards(image);
  return values;
}

void Array::check_guards(std::vector<std::uint16_t>& image) const {
  const Index size = size_of(view_.dtype);
  auto* const bytes = reinterpret_cast<unsigned char*>(image.data());
  for (const Index offset : offsets_) {
    if (size == 1) bytes[offset] = poison_ >> offset % 2 * 8;
    for (Index half = 0; half < size / 2; ++half) image[offset * size / 2 + half] = poison_;
  }
  if (std::count(image.begin(), image.end(), poison_) != std::ssize(image)) {
    fail("memory was written outside an array of shape " + to_string(view_.shape) +
         " and strides " + to_string(view_.strides));
  }
}

}  // namespace wootz::test
