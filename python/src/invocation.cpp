#include "invocation.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <unordered_map>

#include "device_code.h"

namespace wootz::python {
namespace {

/// It is never destroyed, because XLA's threads may run while the process exits.
auto& operators() {
  static auto* by_name = new std::unordered_map<std::string_view, Operator>;
  return *by_name;
}

}  // namespace

Invocation::Invocation(const char* op, const nb::dict& arguments) : op_(op) {
  PyObject* name = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(arguments.ptr(), &at, &name, &value) != 0;) {
    Py_ssize_t length = 0;
    const char* text = PyUnicode_AsUTF8AndSize(name, &length);
    if (text == nullptr) throw nb::python_error();
    entries_.at(count_++) = {text, length, value, false};
  }
  from_python_.emplace(op, (*this)["stream"].value.object());
}

Invocation::Invocation(const char* op, xla::Attribute arguments, xla::Call& call)
    : op_(op), attributes_(arguments), from_xla_(&call) {}

xla::Attribute Invocation::attribute(const char* name) const {
  if (from_xla_ == nullptr) throw std::logic_error(Name{op_, name}.text() + " is not declared");
  return attributes_[name];
}

ConstView Invocation::input(const char* name, Value array) {
  return from_python_ ? from_python_->input(name, array.object())
                      : from_xla_->input(array.attribute());
}

View Invocation::output(const Dims& shape, DType dtype, Value out, Value out_dtype) {
  return from_python_ ? from_python_->output(shape, dtype, out.object(), out_dtype.object())
                      : from_xla_->next_result();
}

const DeviceFunction& Invocation::parse_function(Given given) {
  if (given.value.is_object()) {
    const auto [body, values] = function_parts(given);
    function_.body = body;
    function_.values.reserve(values.size());  // The call keeps pointers to the names.
    for (const auto [key, value] : values) add_function_value(nb::cast<std::string>(key), value);
  } else {
    const Value values = given.value[1];  // Pairs of a name and a value.
    function_.body = given.value[0].text();
    for (std::size_t i = 0; i < xla::expected(values.length()); ++i) {
      add_function_value(std::string(values[i][0].text()), values[i][1]);
    }
  }
  return function_;
}

void Invocation::add_function_value(std::string name, Value value) {
  auto& [label, parsed] = function_.values.emplace_back(std::move(name), 0.0F);
  const std::optional<DeviceValue> number = as_number({{op_, label.c_str()}, value});
  parsed = number ? *number : input(label.c_str(), value);
}

void Invocation::check_all_read() const {
  for (const Entry& entry : std::span(entries_).first(count_)) {
    if (!entry.is_read) throw std::logic_error(Name{op_, entry.name}.text() + " has no effect");
  }
}

void add_operator(const char* name, nb::object (*binding)(Invocation&)) {
  operators()[name] = {name, binding};
}

const Operator* find_operator(std::string_view name) {
  const auto found = operators().find(name);
  return found == operators().end() ? nullptr : &found->second;
}

void bind_operators(nb::module_& module) {
  add_attention();
  add_convolutions();
  add_experts();
  add_products();
  add_quantized();
  add_scaled_mm();
  module.def("call", [](std::string_view name, const nb::dict& arguments) {
    const Operator* op = find_operator(name);
    if (op == nullptr) throw nb::key_error("no such operator");
    Invocation invocation(op->name, arguments);
    return op->binding(invocation);
  });
}

}  // namespace wootz::python
