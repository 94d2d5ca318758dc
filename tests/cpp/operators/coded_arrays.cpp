#include "operators/coded_arrays.h"

#include <cmath>

#include "operators/gemm_case.h"

namespace wootz::test {
namespace {

Dims with_columns(Dims shape, Index columns) {
  shape[shape.size() - 1] = columns;
  return shape;
}

/// Cuts a stream of `from`-bit numbers into `to`-bit ones.
std::vector<Index> recut(const std::vector<Index>& numbers, int from, int to) {
  std::vector<Index> result(numbers.size() * from / to);
  std::size_t target = 0;
  int place = 0;
  for (const Index number : numbers) {
    for (int bit = 0; bit < from; ++bit) {
      result[target] |= (number >> bit & 1) << place;
      if (++place < to) continue;
      place = 0;
      ++target;
    }
  }
  return result;
}

}  // namespace

std::vector<WeightFormat> all_weight_formats() {
  std::vector<WeightFormat> formats{mxfp4_format, mxfp8_format, nvfp4_format};
  for (const int bits : {2, 3, 4, 5, 6, 8}) {
    for (const int group : {32, 64, 128}) formats.push_back(affine_format(bits, group));
  }
  return formats;
}

std::vector<WeightFormat> sample_weight_formats() {
  return {affine_format(2, 32), affine_format(3, 128), affine_format(4, 64),
          affine_format(5, 32), affine_format(6, 64),  affine_format(8, 128),
          mxfp4_format,         mxfp8_format,          nvfp4_format};
}

WeightFormat random_weight_format(Random& random) {
  if (random.one_in(3)) return random.pick({mxfp4_format, mxfp8_format, nvfp4_format});
  const int bits = random.pick({2, 3, 4, 4, 4, 5, 6, 8, 8});
  return affine_format(bits, random.pick({32, 64, 128}));
}

double code_value(const WeightFormat& format, Index code) {
  if (format.is_affine()) return static_cast<double>(code);
  if (format.bits == 8) return e4m3_value(code);
  constexpr double magnitudes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  return code >= 8 ? -magnitudes[code - 8] : magnitudes[code];
}

double scale_value(const WeightFormat& format, Index byte) {
  if (format.mode == QuantizationMode::nvfp4) return e4m3_value(byte);
  return byte == 255 ? NAN : std::ldexp(1.0, static_cast<int>(byte) - 127);
}

std::vector<Index> pack_codes(const std::vector<Index>& codes, int bits) {
  return recut(codes, bits, 32);
}

std::vector<Index> unpack_codes(const std::vector<Index>& words, int bits) {
  return recut(words, 32, bits);
}

CodedLayouts dense_coded_layouts(const WeightFormat& format, const Dims& shape, DType dtype) {
  const Index columns = shape[shape.size() - 1];
  const Layout groups{format.is_affine() ? dtype : DType::uint8,
                      with_columns(shape, columns / format.group),
                      {},
                      64};
  return {format,
          {DType::uint32, with_columns(shape, columns * format.bits / 32), {}, 64},
          groups,
          format.is_affine() ? std::optional(groups) : std::nullopt};
}

CodedLayouts random_coded_layouts(Random& random, const WeightFormat& format, const Dims& shape,
                                  DType dtype, bool is_input) {
  using enum DType;
  CodedLayouts layouts = dense_coded_layouts(format, shape, dtype);
  const auto vary = [&](Layout& layout) {
    if (random.one_in(3)) layout = random_layout(random, layout.dtype, layout.shape, is_input);
    if (is_input && layout.strides.empty()) layout.guard = random.pick({0, 0, 3});
  };
  layouts.w.dtype = random.pick({uint32, int32});
  if (format.is_affine()) {
    if (random.one_in(4)) layouts.scales.dtype = random.pick({float32, float16, bfloat16});
    if (random.one_in(4)) layouts.biases->dtype = random.pick({float32, float16, bfloat16});
    vary(*layouts.biases);
  } else if (format.mode == QuantizationMode::nvfp4) {
    layouts.scales.dtype = random.pick({uint8, float8_e4m3fn});
    const Index kind = random.between(0, 2);
    if (kind == 1) layouts.global_number = 1000.0F;
    if (kind == 2) {
      layouts.global_array =
          random_layout(random, float32, random_broadcast(random, batch_of(shape)), true);
    }
  }
  vary(layouts.w);
  vary(layouts.scales);
  return layouts;
}

std::string describe(const CodedLayouts& layouts) {
  const auto& [mode, bits, group] = layouts.format;
  return "\n  mode " + std::to_string(static_cast<int>(mode)) + ", " + std::to_string(bits) +
         " bits, groups of " + std::to_string(group) + describe("w", layouts.w) +
         describe("scales", layouts.scales) +
         (layouts.biases ? describe("biases", *layouts.biases) : "") +
         (layouts.global_number ? "\n  global_scale: a number" : "") +
         (layouts.global_array ? describe("global_scale", *layouts.global_array) : "");
}

double DecodedWeight::allowed_error(DType dtype) const {
  const auto rounding = [&](double x) { return round_to(dtype, x) == x ? 0 : spacing(dtype, x); };
  const double in_float32 = 0x1p-22 * (std::abs(code * scale) + std::abs(bias)) * factor;
  if (dtype == DType::float32) return in_float32;
  const double of_terms = std::abs(code) * rounding(scale * factor) + rounding(bias);
  return in_float32 + of_terms +
         (of_terms > 0 ? spacing(dtype, std::abs(value()) + of_terms) : rounding(value()));
}

CodedArrays::CodedArrays(const CodedLayouts& layouts)
    : w(layouts.w), scales(layouts.scales), layouts_(layouts) {
  if (layouts.biases) biases.emplace(*layouts.biases);
  if (layouts.global_array) global_array_.emplace(*layouts.global_array);
}

void CodedArrays::randomize(Random& random, bool is_exact) {
  const WeightFormat& format = layouts_.format;
  std::vector<Index> words(element_count(layouts_.w.shape));
  for (Index& word : words) {
    word = random.between(0, 0xFFFFFFFF);
    for (int bit = 0; format.mode == QuantizationMode::mxfp8 && bit < 32; bit += 8) {
      if ((word >> bit & 127) == 127) word -= Index{1} << bit;
    }
  }
  w.set_integers(words);

  const Index groups = element_count(layouts_.scales.shape);
  if (format.is_affine()) {
    std::vector<double> steps(groups);
    std::vector<double> offsets(groups);
    for (Index i = 0; i < groups; ++i) {
      const double span = is_exact ? random.pick({1.0, -1.0, 2.0, -0.5}) : 2 * random.real();
      steps[i] = std::ldexp(span, -format.bits);
      offsets[i] = is_exact ? -steps[i] * random.between(0, (1 << format.bits) - 1) : random.real();
    }
    scales.set(steps);
    biases->set(offsets);
  } else {
    // The values then lie around 1, and nvfp4's scales include subnormal ones.
    const auto [lowest, highest] = format.mode == QuantizationMode::nvfp4 ? std::pair(0, 56)
                                   : format.bits == 4                     ? std::pair(123, 126)
                                                                          : std::pair(118, 121);
    std::vector<Index> bytes(groups);
    for (Index& byte : bytes) byte = random.between(lowest, highest);
    scales.set_integers(bytes);
  }
  if (!global_array_) return;
  std::vector<double> values(element_count(layouts_.global_array->shape));
  for (double& value : values) value = 2000 + 1500 * random.real();
  global_array_->set(values);
}

void CodedArrays::set_global_scales(const std::vector<double>& values) {
  if (global_array_) global_array_->set(values);
  if (layouts_.global_number) layouts_.global_number = static_cast<float>(values[0]);
}

std::vector<double> CodedArrays::factors() const {
  const Dims batch = batch_of(layouts_.w.shape);
  std::vector<double> result(element_count(batch), layouts_.global_number.value_or(2688) / 2688.0);
  if (!global_array_) return result;
  const std::vector<double> values = global_array_->values();
  const std::vector<Index> positions = broadcast_positions(layouts_.global_array->shape, batch);
  for (std::size_t i = 0; i < result.size(); ++i) result[i] = values[positions[i]] / 2688;
  return result;
}

std::vector<DecodedWeight> CodedArrays::decoded() const {
  const WeightFormat& format = layouts_.format;
  std::vector<double> steps;
  if (format.is_affine()) {
    steps = scales.values();
  } else {
    for (const Index byte : scales.integers()) steps.push_back(scale_value(format, byte));
  }
  const std::vector<double> offsets = biases ? biases->values() : std::vector(steps.size(), 0.0);
  const std::vector<double> per_matrix = factors();
  const std::vector<Index> codes = unpack_codes(w.integers(), format.bits);
  std::vector<DecodedWeight> weights;
  weights.reserve(codes.size());
  for (std::size_t group = 0; group < steps.size(); ++group) {
    const double factor = per_matrix[group / (steps.size() / per_matrix.size())];
    for (int i = 0; i < format.group; ++i) {
      weights.push_back(
          {code_value(format, codes[weights.size()]), steps[group], offsets[group], factor});
    }
  }
  return weights;
}

QuantizedView CodedArrays::outputs() const {
  return {w, scales, biases ? std::optional(View(*biases)) : std::nullopt};
}

Quantization CodedArrays::quantization() const {
  Quantization result{layouts_.format.group, layouts_.format.bits, layouts_.format.mode};
  if (layouts_.global_number) result.global_scale = *layouts_.global_number;
  if (global_array_) result.global_scale = *view_of(global_array_);
  return result;
}

}  // namespace wootz::test
