#include "options.h"

#include <nanobind/stl/string_view.h>

#include "convert.h"
#include "wootz/error.h"

namespace wootz::python {
namespace {

template <class Kind>
[[noreturn]] void refuse(Given given, const char* advice) {
  throw Kind(given.name.text() + " is " + shown(given.value) + "; " + advice);
}

/// Empty for what is not a string of valid Unicode.
std::string_view text_of(nb::handle value) {
  std::string_view text;
  return nb::try_cast(value, text) ? text : "";
}

/// Slow for what is no `int`.
bool is_integer(nb::handle value) {
  return nb::isinstance<nb::int_>(value) ||
         nb::isinstance(value, nb::module_::import_("numbers").attr("Integral"));
}

bool is_list_or_tuple(nb::handle value) {
  return nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value);
}

/// Two optional integers. None stands for two of itself.
template <class Pair>
Pair parse_sides(Given given, const char* advice) {
  if (given.value.is_none()) return Pair{std::nullopt, std::nullopt};
  if (!is_list_or_tuple(given.value) || nb::len(given.value) != 2) refuse<TypeError>(given, advice);
  const auto parse_side = [&](const nb::object& side) -> std::optional<std::int64_t> {
    if (side.is_none()) return std::nullopt;
    if (!is_integer(side)) refuse<TypeError>(given, advice);
    std::int64_t number = 0;
    if (!nb::try_cast(side, number)) refuse<ValueError>(given, "a side must fit in 64 bits");
    return number;
  };
  return Pair{parse_side(given.value[0]), parse_side(given.value[1])};
}

}  // namespace

bool is_real(nb::handle value) {
  if (nb::isinstance<nb::float_>(value) || nb::isinstance<nb::int_>(value)) return true;
  // The last test is slow, so arrays are told apart first.
  return !nb::hasattr(value, "__dlpack__") &&
         nb::isinstance(value, nb::module_::import_("numbers").attr("Real"));
}

bool parse_flag(Given given) {
  if (!nb::isinstance<nb::bool_>(given.value)) refuse<TypeError>(given, "pass True or False");
  return nb::cast<bool>(given.value);
}

int parse_integer(Given given) {
  if (!is_integer(given.value)) refuse<TypeError>(given, "pass a Python int");
  int number = 0;
  if (!nb::try_cast(given.value, number)) refuse<ValueError>(given, "it must fit in 32 bits");
  return number;
}

double parse_real(Given given) {
  // Arrays convert to float too, but that would wait for the GPU and drop their gradient.
  double number = 0;
  if (!is_real(given.value) || !nb::try_cast(given.value, number)) {
    refuse<TypeError>(given, "pass a Python float");
  }
  return number;
}

Activation parse_activation(Given given) {
  if (given.value.is_none()) return Activation::none;
  const std::string_view text = text_of(given.value);
  if (text == "relu") return Activation::relu;
  if (text == "gelu") return Activation::gelu;
  if (text == "gelu_tanh") return Activation::gelu_tanh;
  if (text == "silu") return Activation::silu;
  refuse<ValueError>(given, "use None, 'relu', 'gelu', 'gelu_tanh' or 'silu'");
}

GateLayout parse_gate_layout(Given given) {
  if (given.value.is_none()) return GateLayout::none;
  const std::string_view text = text_of(given.value);
  if (text == "halves") return GateLayout::halves;
  if (text == "interleaved") return GateLayout::interleaved;
  if (text == "same") return GateLayout::same;
  refuse<ValueError>(given, "use 'halves', 'interleaved', 'same' or None");
}

Precision parse_precision(Given given) {
  const std::string_view text = text_of(given.value);
  if (text == "float32") return Precision::float32;
  if (text == "tf32") return Precision::tf32;
  refuse<ValueError>(given, "use 'float32' or 'tf32'");
}

QuantizationMode parse_quantization_mode(Given given) {
  const std::string_view text = text_of(given.value);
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
  Dims values;
  const auto add = [&](nb::handle item) {
    if (!is_integer(item)) refuse<TypeError>(given, advice);
    std::int64_t number = 0;
    if (!nb::try_cast(item, number)) refuse<ValueError>(given, "it must fit in 32 bits");
    values.push_back(number);
  };
  if (!is_list_or_tuple(given.value)) {
    add(given.value);
    return values;
  }
  const nb::tuple items(given.value);
  if (items.empty() || items.size() > 3) refuse<ValueError>(given, advice);
  for (const nb::handle item : items) add(item);
  return values;
}

std::pair<Dims, Dims> parse_padding(Given given) {
  if (is_list_or_tuple(given.value) && nb::len(given.value) == 2 &&
      is_list_or_tuple(nb::object(given.value[0]))) {
    return {parse_per_axis({{given.name.op, "the low padding"}, nb::object(given.value[0])}),
            parse_per_axis({{given.name.op, "the high padding"}, nb::object(given.value[1])})};
  }
  const Dims both = parse_per_axis(given);
  return {both, both};
}

bool parse_causal(Given given) {
  if (!nb::isinstance<nb::str>(given.value)) return false;
  if (text_of(given.value) == "causal") return true;
  refuse<ValueError>(given, "use None, 'causal' or an array");
}

nb::tuple parse_arrays(Given given) {
  if (is_list_or_tuple(given.value)) return nb::tuple(given.value);
  throw TypeError(given.name.text() + " has type " + nb::inst_name(given.value).c_str() +
                  "; pass a list or a tuple of arrays");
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
  if (given.value.is_none() || !is_integer(given.value)) return std::nullopt;
  if (std::int64_t seed = 0; nb::try_cast(given.value, seed)) return seed;
  if (std::uint64_t seed = 0; nb::try_cast(given.value, seed)) return seed;
  refuse<ValueError>(given, "it must fit in 64 bits");
}

std::optional<DType> parse_out_dtype(Given given) {
  if (given.value.is_none()) return std::nullopt;
  const nb::object name = package_function("wootz._arrays", "dtype_name")(given.value);
  const std::optional<DType> dtype = dtype_named(text_of(name));
  if (!dtype || !detail::is_operand(*dtype)) {
    refuse<TypeError>(given, "use float32, float16 or bfloat16");
  }
  return dtype;
}

std::optional<Stream> parse_stream(Given given) {
  if (given.value.is_none()) return std::nullopt;
  Stream stream = 0;
  if (!nb::try_cast(package_function("wootz._arrays.streams", "stream_handle")(given.value),
                    stream)) {
    refuse<TypeError>(given,
                      "pass a CUDA stream of PyTorch or CuPy, an object with __cuda_stream__, or "
                      "a stream's handle as a non-negative integer");
  }
  return stream;
}

}  // namespace wootz::python
