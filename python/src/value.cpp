#include "value.h"

#include <nanobind/stl/string_view.h>

#include "convert.h"

namespace wootz::python {
namespace {

template <class T>
std::optional<T> converted(nb::handle object) {
  T value{};
  return nb::try_cast(object, value) ? std::optional(value) : std::nullopt;
}

bool is_number(nb::handle object, const char* kind) {
  return nb::isinstance(object, nb::module_::import_("numbers").attr(kind));
}

}  // namespace

bool Value::is_text() const {
  return is_object() ? nb::isinstance<nb::str>(object_) : attribute_.text().has_value();
}

bool Value::is_integer() const {
  if (!is_object()) return attribute_.integer().has_value();
  return nb::isinstance<nb::int_>(object_) || is_number(object_, "Integral");
}

bool Value::is_float() const {
  return is_object() ? nb::isinstance<nb::float_>(object_) : is_real() && !is_integer();
}

bool Value::is_real() const {
  if (!is_object()) return attribute_.real().has_value();
  if (nb::isinstance<nb::float_>(object_) || nb::isinstance<nb::int_>(object_)) return true;
  // The last test is slow, so most arrays are told apart first. NumPy's scalars can export DLPack.
  return !nb::hasattr(object_, "__len__") && is_number(object_, "Real");
}

std::string_view Value::text() const {
  return (is_object() ? converted<std::string_view>(object_) : attribute_.text()).value_or("");
}

std::optional<bool> Value::flag() const {
  if (!is_object()) return attribute_.flag();
  return nb::isinstance<nb::bool_>(object_) ? converted<bool>(object_) : std::nullopt;
}

std::optional<std::int64_t> Value::integer() const {
  if (!is_object()) return attribute_.integer();
  return is_integer() ? converted<std::int64_t>(object_) : std::nullopt;
}

// Arrays convert to float too, but that would wait for the GPU and drop their gradient.
std::optional<double> Value::real() const {
  if (!is_object()) return attribute_.real();
  return is_real() ? converted<double>(object_) : std::nullopt;
}

std::optional<std::size_t> Value::length() const {
  if (!is_object()) return attribute_.length();
  if (nb::isinstance<nb::tuple>(object_)) return PyTuple_Size(object_.ptr());
  if (nb::isinstance<nb::list>(object_)) return PyList_Size(object_.ptr());
  return std::nullopt;
}

Value Value::operator[](std::size_t position) const {
  if (!is_object()) return attribute_.item(position);
  const auto item_of = nb::isinstance<nb::tuple>(object_) ? PyTuple_GetItem : PyList_GetItem;
  const nb::handle item = item_of(object_.ptr(), static_cast<Py_ssize_t>(position));
  if (!item.is_valid()) throw nb::python_error();
  return item;
}

// The trace has parsed an attribute already, so one that is refused comes from another version.
std::string Value::shown() const {
  if (!is_object()) xla::refuse_program();
  return python::shown(object_);
}

}  // namespace wootz::python
