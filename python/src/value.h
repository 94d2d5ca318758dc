#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "bindings.h"
#include "xla/attribute.h"

namespace wootz::python {

/// An argument: a Python object, or what a trace of JAX has made of one. The second kind needs no
/// GIL. Neither is owned.
class Value {
 public:
  Value() = default;  ///< None, of either kind.
  Value(nb::handle object) : object_(object) {}
  Value(const nb::object& object) : object_(object) {}
  Value(xla::Attribute attribute) : attribute_(attribute) {}

  bool is_object() const { return object_.is_valid(); }
  nb::handle object() const { return is_object() ? object_ : nb::handle(Py_None); }
  xla::Attribute attribute() const { return attribute_; }

  bool is_none() const { return is_object() ? object_.is_none() : attribute_.is_none(); }
  bool is_text() const;
  bool is_integer() const;  ///< Slow for what is no `int`.
  bool is_float() const;
  bool is_real() const;  ///< Whether it is a number, and so no array.

  /// Empty for what is not a string of valid Unicode.
  std::string_view text() const;

  // Each is empty for another kind of value, and for a number that does not fit.
  std::optional<bool> flag() const;
  std::optional<std::int64_t> integer() const;
  std::optional<double> real() const;
  std::optional<std::size_t> length() const;  ///< Of a list or a tuple.

  Value operator[](std::size_t position) const;

  /// For messages.
  std::string shown() const;

 private:
  nb::handle object_;
  xla::Attribute attribute_;
};

}  // namespace wootz::python
