#pragma once

#include <optional>

#include "xla/api.h"

namespace wootz::python::xla {

/// For a call that is not as this version would have traced it.
[[noreturn]] void refuse_program();

/// Throws for a number that is not in `api::element_types`.
DType to_dtype(int element_type);

/// A Python value, as wootz/_jax/lowering.py writes it into a compiled program. None is left out. A
/// sequence is a dictionary of its "length" and its items by position, and an array a dictionary of
/// which "operand" it is.
class Attribute {
 public:
  Attribute() = default;
  explicit Attribute(const api::Dictionary& dictionary) : value_(&dictionary) {}

  bool is_none() const { return value_ == nullptr; }

  /// None if there is no such entry, or if this is no dictionary.
  Attribute operator[](std::string_view name) const;
  Attribute item(std::size_t position) const;

  // Each is empty for another kind of value.
  std::optional<std::size_t> length() const;
  std::optional<std::string_view> text() const;
  std::optional<bool> flag() const;
  std::optional<std::int64_t> integer() const;  ///< As in Python, a flag is one too.
  std::optional<double> real() const;           ///< And an integer is one of these.

 private:
  Attribute(api::AttributeType type, const void* value) : type_(type), value_(value) {}

  template <class Number>
  std::optional<Number> scalar(DType dtype) const;

  api::AttributeType type_ = api::AttributeType::dictionary;
  const void* value_ = nullptr;
};

/// What the trace must have written.
template <class T>
T expected(const std::optional<T>& value) {
  if (!value) refuse_program();
  return *value;
}

}  // namespace wootz::python::xla
