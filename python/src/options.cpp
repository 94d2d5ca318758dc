#include "options.h"

#include <nanobind/stl/string_view.h>

#include "convert.h"
#include "wootz/error.h"

namespace wootz::python {
namespace {

template <class Kind>
[[noreturn]] void refuse(Name name, nb::handle value, const char* advice) {
  throw Kind(name.text() + " is " + shown(value) + "; " + advice);
}

/// Empty for what is not a string of valid Unicode.
std::string_view text_of(nb::handle value) {
  std::string_view text;
  return nb::try_cast(value, text) ? text : "";
}

bool is_integer(nb::handle value) {
  return nb::isinstance<nb::int_>(value) ||
         nb::isinstance(value, nb::module_::import_("numbers").attr("Integral"));
}

bool is_list_or_tuple(nb::handle value) {
  return nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value);
}

}  // namespace

bool parse_flag(Name name, nb::handle value) {
  if (!nb::isinstance<nb::bool_>(value)) refuse<TypeError>(name, value, "pass True or False");
  return nb::cast<bool>(value);
}

int parse_integer(Name name, nb::handle value) {
  if (!is_integer(value)) refuse<TypeError>(name, value, "pass a Python int");
  int number = 0;
  if (!nb::try_cast(value, number)) refuse<ValueError>(name, value, "it must fit in 32 bits");
  return number;
}

float parse_number(Name name, nb::handle value) {
  // Arrays convert to float too, but that would wait for the GPU and drop their gradient.
  const bool is_real = nb::isinstance<nb::float_>(value) || nb::isinstance<nb::int_>(value) ||
                       nb::isinstance(value, nb::module_::import_("numbers").attr("Real"));
  double number = 0;
  if (!is_real || !nb::try_cast(value, number)) {
    refuse<TypeError>(name, value, "pass a Python float");
  }
  return static_cast<float>(number);
}

Activation parse_activation(const char* op, nb::handle value) {
  if (value.is_none()) return Activation::none;
  const std::string_view text = text_of(value);
  if (text == "relu") return Activation::relu;
  if (text == "gelu") return Activation::gelu;
  if (text == "gelu_tanh") return Activation::gelu_tanh;
  if (text == "silu") return Activation::silu;
  refuse<ValueError>({op, "activation"}, value, "use None, 'relu', 'gelu', 'gelu_tanh' or 'silu'");
}

Precision parse_precision(const char* op, nb::handle value) {
  const std::string_view text = text_of(value);
  if (text == "float32") return Precision::float32;
  if (text == "tf32") return Precision::tf32;
  refuse<ValueError>({op, "precision"}, value, "use 'float32' or 'tf32'");
}

AttentionWindow parse_window(const char* op, nb::handle value) {
  if (value.is_none()) return {};
  const Name name{op, "window"};
  const char* advice = "pass (left, right), each a Python int or None";
  if (!is_list_or_tuple(value) || nb::len(value) != 2) refuse<TypeError>(name, value, advice);
  const auto parse_side = [&](const nb::object& side) -> std::optional<std::int64_t> {
    if (side.is_none()) return std::nullopt;
    if (!is_integer(side)) refuse<TypeError>(name, value, advice);
    std::int64_t number = 0;
    if (!nb::try_cast(side, number)) refuse<ValueError>(name, value, "a side must fit in 64 bits");
    return number;
  };
  return {parse_side(value[0]), parse_side(value[1])};
}

Dims parse_per_axis(Name name, nb::handle value) {
  const char* advice = "pass a Python int, or a tuple with one for each spatial axis";
  Dims values;
  const auto add = [&](nb::handle item) {
    if (!is_integer(item)) refuse<TypeError>(name, value, advice);
    std::int64_t number = 0;
    if (!nb::try_cast(item, number)) refuse<ValueError>(name, value, "it must fit in 32 bits");
    values.push_back(number);
  };
  if (!is_list_or_tuple(value)) {
    add(value);
    return values;
  }
  const nb::tuple items(value);
  if (items.empty() || items.size() > 3) refuse<ValueError>(name, value, advice);
  for (const nb::handle item : items) add(item);
  return values;
}

std::pair<Dims, Dims> parse_padding(const char* op, nb::handle value) {
  if (is_list_or_tuple(value) && nb::len(value) == 2 && is_list_or_tuple(nb::object(value[0]))) {
    return {parse_per_axis({op, "the low padding"}, nb::object(value[0])),
            parse_per_axis({op, "the high padding"}, nb::object(value[1]))};
  }
  const Dims both = parse_per_axis({op, "padding"}, value);
  return {both, both};
}

bool parse_causal(const char* op, nb::handle mask) {
  if (!nb::isinstance<nb::str>(mask)) return false;
  if (text_of(mask) == "causal") return true;
  refuse<ValueError>({op, "mask"}, mask, "use None, 'causal' or an array");
}

nb::tuple parse_arrays(Name name, nb::handle value) {
  if (is_list_or_tuple(value)) return nb::tuple(value);
  throw TypeError(name.text() + " has type " + nb::inst_name(value).c_str() +
                  "; pass a list or a tuple of arrays");
}

std::optional<float> parse_optional_number(Name name, nb::handle value) {
  if (value.is_none()) return std::nullopt;
  return parse_number(name, value);
}

std::optional<DType> parse_out_dtype(const char* op, nb::handle value) {
  if (value.is_none()) return std::nullopt;
  const nb::object name = package_function("wootz._arrays", "dtype_name")(value);
  const std::optional<DType> dtype = dtype_named(text_of(name));
  if (!dtype || !detail::is_operand(*dtype)) {
    refuse<TypeError>({op, "out_dtype"}, value, "use float32, float16 or bfloat16");
  }
  return dtype;
}

std::optional<Stream> parse_stream(const char* op, nb::handle value) {
  if (value.is_none()) return std::nullopt;
  Stream stream = 0;
  if (!nb::try_cast(package_function("wootz._arrays.streams", "stream_handle")(value), stream)) {
    refuse<TypeError>({op, "stream"}, value,
                      "pass a CUDA stream of PyTorch or CuPy, an object with __cuda_stream__, or "
                      "a stream's handle as a non-negative integer");
  }
  return stream;
}

}  // namespace wootz::python
