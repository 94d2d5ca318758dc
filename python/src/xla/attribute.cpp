#include "xla/attribute.h"

#include <string>

#include "wootz/error.h"

namespace wootz::python::xla {

void refuse_program() {
  throw ValueError("this call was not traced by Wootz " WOOTZ_VERSION "; trace the function again");
}

DType to_dtype(int element_type) {
  for (const auto& [number, dtype] : api::element_types) {
    if (number == element_type) return dtype;
  }
  refuse_program();
}

Attribute Attribute::operator[](std::string_view name) const {
  if (is_none() || type_ != api::AttributeType::dictionary) return {};
  const auto& entries = *static_cast<const api::Dictionary*>(value_);
  for (std::int64_t i = 0; i < entries.count; ++i) {
    if (entries.names[i]->view() == name) return {entries.types[i], entries.values[i]};
  }
  return {};
}

Attribute Attribute::item(std::size_t position) const { return (*this)[std::to_string(position)]; }

std::optional<std::size_t> Attribute::length() const { return (*this)["length"].integer(); }

std::optional<std::string_view> Attribute::text() const {
  if (type_ != api::AttributeType::string) return std::nullopt;
  return static_cast<const api::String*>(value_)->view();
}

template <class Number>
std::optional<Number> Attribute::scalar(DType dtype) const {
  if (type_ != api::AttributeType::scalar) return std::nullopt;
  const auto& [element_type, number] = *static_cast<const api::Scalar*>(value_);
  if (to_dtype(element_type) != dtype) return std::nullopt;
  return *static_cast<const Number*>(number);
}

std::optional<bool> Attribute::flag() const { return scalar<bool>(DType::boolean); }

std::optional<std::int64_t> Attribute::integer() const {
  if (const auto number = scalar<std::int64_t>(DType::int64)) return number;
  return flag();
}

std::optional<double> Attribute::real() const {
  if (const auto number = scalar<double>(DType::float64)) return number;
  return integer();
}

}  // namespace wootz::python::xla
