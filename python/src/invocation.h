#pragma once

#include <array>
#include <span>
#include <string_view>

#include "call.h"
#include "options.h"
#include "wootz/device_code.h"
#include "xla/call.h"

namespace wootz::python {

/// A call whose arguments come by name: from Python in a dict, or from XLA in an attribute. Their
/// names and defaults are declared in the Python package, and a binding must read each of them.
/// XLA's calls have no GIL, so a binding touches Python only through this class and `Value`.
class Invocation {
 public:
  Invocation(const char* op, const nb::dict& arguments);
  Invocation(const char* op, xla::Attribute arguments, xla::Call& call);

  /// Inline, so that a literal name is compared as a constant.
  [[gnu::always_inline]] Given operator[](const char* name) {
    for (Entry& entry : std::span(entries_).first(count_)) {
      if (std::string_view(entry.name, entry.length) != name) continue;
      entry.is_read = true;
      return {{op_, name}, entry.value};
    }
    return {{op_, name}, attribute(name)};
  }

  /// The call keeps a pointer to the name.
  ConstView input(const char* name, Value array);
  [[gnu::always_inline]] ConstView input(const char* name) {
    return input(name, (*this)[name].value);
  }
  [[gnu::always_inline]] std::optional<ConstView> optional_input(const char* name) {
    const Value array = (*this)[name].value;
    return array.is_none() ? std::nullopt : std::optional(input(name, array));
  }

  /// A `wootz.DeviceFunction`, whose arrays become inputs. Null for None.
  [[gnu::always_inline]] const DeviceFunction* function(const char* name) {
    const Given given = (*this)[name];
    return given.value.is_none() ? nullptr : &parse_function(given);
  }

  /// `out`, or a new array of the type `out_dtype` or else `dtype`.
  View output(const Dims& shape, DType dtype, Value out, Value out_dtype);
  View output(const Dims& shape, DType dtype) {
    return output(shape, dtype, (*this)["out"].value, (*this)["out_dtype"].value);
  }
  View new_output(const Dims& shape, DType dtype) { return output(shape, dtype, {}, {}); }

  /// An array that the caller gives to be written, such as a wanted gradient.
  View given_output(const char* name) { return output({}, {}, (*this)[name].value, {}); }
  std::optional<View> optional_output(const char* name) {
    return (*this)[name].value.is_none() ? std::nullopt : std::optional(given_output(name));
  }

  /// Returns what Python gets, and a null object for XLA.
  nb::object run(const auto& op) {
    check_all_read();
    if (from_python_) return from_python_->run(op);
    op(from_xla_->context());
    return {};
  }

 private:
  struct Entry {
    const char* name;
    Py_ssize_t length;
    nb::handle value;
    bool is_read;
  };

  static constexpr std::size_t most_arguments = 32;

  xla::Attribute attribute(const char* name) const;
  void check_all_read() const;
  const DeviceFunction& parse_function(Given given);
  void add_function_value(std::string name, Value value);

  const char* op_;
  DeviceFunction function_;

  std::array<Entry, most_arguments> entries_;
  std::size_t count_ = 0;
  std::optional<Call> from_python_;

  xla::Attribute attributes_;
  xla::Call* from_xla_ = nullptr;
};

struct Operator {
  const char* name;
  nb::object (*binding)(Invocation&);
};

/// Makes `_core.call(name, arguments)` and XLA's handler run `binding`.
void add_operator(const char* name, nb::object (*binding)(Invocation&));

/// Null for an unknown name.
const Operator* find_operator(std::string_view name);

// Each adds its family.
void add_attention();
void add_convolutions();
void add_experts();
void add_products();
void add_quantized();
void add_scaled_mm();

}  // namespace wootz::python
