#include "options.h"

#include <utility>

#include "convert.h"
#include "wootz/error.h"

namespace wootz::python {
namespace {

template <class Kind>
[[noreturn]] void refuse(Given given, const char* advice) {
  throw Kind(given.name.text() + " is " + given.value.shown() + "; " + advice);
}

/// Refuses what is no integer with `advice`, and one that is too large with `limit`.
std::int64_t parse_int64(Given given, Value item, const char* advice, const char* limit) {
  if (const std::optional<std::int64_t> number = item.integer()) return *number;
  if (item.is_integer()) refuse<ValueError>(given, limit);
  refuse<TypeError>(given, advice);
}

constexpr const char* limit_of_32_bits = "it must fit in 32 bits";

/// Two optional integers. None stands for two of itself.
template <class Pair>
Pair parse_sides(Given given, const char* advice) {
  if (given.value.is_none()) return Pair{std::nullopt, std::nullopt};
  if (given.value.length() != 2) refuse<TypeError>(given, advice);
  const auto parse_side = [&](Value side) -> std::optional<std::int64_t> {
    if (side.is_none()) return std::nullopt;
    return parse_int64(given, side, advice, "a side must fit in 64 bits");
  };
  return Pair{parse_side(given.value[0]), parse_side(given.value[1])};
}

}  // namespace

bool parse_flag(Given given) {
  if (const std::optional<bool> flag = given.value.flag()) return *flag;
  refuse<TypeError>(given, "pass True or False");
}

int parse_integer(Given given) {
  const std::int64_t number =
      parse_int64(given, given.value, "pass a Python int", limit_of_32_bits);
  if (!std::in_range<int>(number)) refuse<ValueError>(given, limit_of_32_bits);
  return static_cast<int>(number);
}

double parse_real(Given given) {
  if (const std::optional<double> number = given.value.real()) return *number;
  refuse<TypeError>(given, "pass a Python float");
}

Activation parse_activation(Given given) {
  if (given.value.is_none()) return Activation::none;
  const std::string_view text = given.value.text();
  if (text == "relu") return Activation::relu;
  if (text == "gelu") return Activation::gelu;
  if (text == "gelu_tanh") return Activation::gelu_tanh;
  if (text == "silu") return Activation::silu;
  refuse<ValueError>(given, "use None, 'relu', 'gelu', 'gelu_tanh' or 'silu'");
}

GateLayout parse_gate_layout(Given given) {
  if (given.value.is_none()) return GateLayout::none;
  const std::string_view text = given.value.text();
  if (text == "halves") return GateLayout::halves;
  if (text == "interleaved") return GateLayout::interleaved;
  if (text == "same") return GateLayout::same;
  refuse<ValueError>(given, "use 'halves', 'interleaved', 'same' or None");
}

Precision parse_precision(Given given) {
  const std::string_view text = given.value.text();
  if (text == "float32") return Precision::float32;
  if (text == "tf32") return Precision::tf32;
  refuse<ValueError>(given, "use 'float32' or 'tf32'");
}

QuantizationMode parse_quantization_mode(Given given) {
  const std::string_view text = given.value.text();
  if (text == "affine") return QuantizationMode::affine;
  if (text == "mxfp4") return QuantizationMode::mxfp4;
  if (text == "mxfp8") return QuantizationMode::mxfp8;
  if (text == "nvfp4") return QuantizationMode::nvfp4;
  refuse<ValueError>(given, "use 'affine', 'mxfp4', 'mxfp8' or 'nvfp4'");
}

AttentionWindow parse_window(Given given) {
  return parse_sides<AttentionWindow>(given, "pass (left, right), each a Python int or None");
}

QuantizeFp8Options parse_block(Given given) {
  return parse_sides<QuantizeFp8Options>(given, "pass (rows, columns), each 1, 128 or None");
}

Dims parse_per_axis(Given given) {
  const char* advice = "pass a Python int, or a tuple with one for each spatial axis";
  const std::optional<std::size_t> length = given.value.length();
  if (!length) return {parse_int64(given, given.value, advice, limit_of_32_bits)};
  if (*length == 0 || *length > 3) refuse<ValueError>(given, advice);
  Dims values;
  for (std::size_t i = 0; i < *length; ++i) {
    values.push_back(parse_int64(given, given.value[i], advice, limit_of_32_bits));
  }
  return values;
}

std::pair<Dims, Dims> parse_padding(Given given) {
  if (given.value.length() == 2 && given.value[0].length()) {
    return {parse_per_axis({{given.name.op, "the low padding"}, given.value[0]}),
            parse_per_axis({{given.name.op, "the high padding"}, given.value[1]})};
  }
  const Dims both = parse_per_axis(given);
  return {both, both};
}

bool parse_causal(Given given) {
  if (!given.value.is_text()) return false;
  if (given.value.text() == "causal") return true;
  refuse<ValueError>(given, "use None, 'causal' or an array");
}

std::size_t count_arrays(Given given) {
  if (const std::optional<std::size_t> length = given.value.length()) return *length;
  if (!given.value.is_object()) xla::refuse_program();
  throw TypeError(given.name.text() + " has type " + nb::inst_name(given.value.object()).c_str() +
                  "; pass a list or a tuple of arrays");
}

std::array<Value, 3> parse_outputs(Given given, std::size_t count, const char* names) {
  std::array<Value, 3> arrays;
  if (given.value.is_none()) return arrays;
  if (const std::size_t length = count_arrays(given); length != count) {
    throw ValueError(given.name.text() + " has length " + std::to_string(length) + "; pass " +
                     names);
  }
  for (std::size_t i = 0; i < count; ++i) arrays.at(i) = given.value[i];
  return arrays;
}

std::optional<float> parse_optional_number(Given given) {
  if (given.value.is_none()) return std::nullopt;
  return parse_number(given);
}

std::optional<int> parse_optional_integer(Given given) {
  if (given.value.is_none()) return std::nullopt;
  return parse_integer(given);
}

std::optional<bool> parse_optional_flag(Given given) {
  if (given.value.is_none()) return std::nullopt;
  return parse_flag(given);
}

std::optional<std::int64_t> parse_seed(Given given) {
  if (given.value.is_none() || !given.value.is_integer()) return std::nullopt;
  if (const std::optional<std::int64_t> seed = given.value.integer()) return seed;
  if (std::uint64_t seed = 0; nb::try_cast(given.value.object(), seed)) return seed;
  refuse<ValueError>(given, "it must fit in 64 bits");
}

std::optional<DType> parse_out_dtype(Given given) {
  if (given.value.is_none()) return std::nullopt;
  nb::object name;  // A trace has named the type already.
  if (given.value.is_object()) {
    name = package_function("wootz._arrays", "dtype_name")(given.value.object());
  }
  const std::optional<DType> dtype = dtype_named((name ? Value(name) : given.value).text());
  if (!dtype || !detail::is_operand(*dtype)) {
    refuse<TypeError>(given, "use float32, float16 or bfloat16");
  }
  return dtype;
}

std::optional<Stream> parse_stream(Given given) {
  if (given.value.is_none()) return std::nullopt;
  Stream stream = 0;
  if (!nb::try_cast(
          package_function("wootz._arrays.streams", "stream_handle")(given.value.object()),
          stream)) {
    refuse<TypeError>(given,
                      "pass a CUDA stream of PyTorch or CuPy, an object with __cuda_stream__, or "
                      "a stream's handle as a non-negative integer");
  }
  return stream;
}

}  // namespace wootz::python
