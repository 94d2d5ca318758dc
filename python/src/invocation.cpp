#include "invocation.h"

#include <nanobind/stl/string_view.h>

#include <unordered_map>

namespace wootz::python {
namespace {

std::unordered_map<std::string_view, nb::object (*)(Invocation&)> operator_bindings;

}  // namespace

Invocation::Invocation(const char* op, const nb::dict& arguments)
    : op_(op), call(op, start(arguments)) {}

/// Returns the stream.
nb::handle Invocation::start(const nb::dict& arguments) {
  PyObject* name = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(arguments.ptr(), &at, &name, &value) != 0;) {
    Py_ssize_t length = 0;
    const char* text = PyUnicode_AsUTF8AndSize(name, &length);
    if (text == nullptr) throw nb::python_error();
    entries_.at(count_++) = {text, length, value, false};
  }
  return (*this)["stream"].value;
}

void Invocation::refuse_undeclared(const char* name) const {
  throw std::logic_error(Name{op_, name}.text() + " is not declared");
}

void Invocation::check_all_read() const {
  for (const Entry& entry : std::span(entries_).first(count_)) {
    if (!entry.is_read) throw std::logic_error(Name{op_, entry.name}.text() + " has no effect");
  }
}

void add_operator(const char* name, nb::object (*binding)(Invocation&)) {
  operator_bindings[name] = binding;
}

void bind_operators(nb::module_& module) {
  add_attention();
  add_convolutions();
  add_experts();
  add_products();
  add_quantized();
  add_scaled_mm();
  module.def("call", [](std::string_view name, const nb::dict& arguments) {
    const auto binding = operator_bindings.find(name);
    if (binding == operator_bindings.end()) throw nb::key_error("no such operator");
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): each key is a whole C string.
    Invocation invocation(binding->first.data(), arguments);
    return binding->second(invocation);
  });
}

}  // namespace wootz::python
