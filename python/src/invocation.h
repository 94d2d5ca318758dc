#pragma once

#include <array>
#include <span>
#include <string_view>

#include "device_code.h"
#include "options.h"

namespace wootz::python {

/// A Call whose arguments come by name, in a dict. Their names and defaults are declared in the
/// Python package, and a binding must read each of them.
class Invocation {
 public:
  Invocation(const char* op, const nb::dict& arguments);

  /// Inline, so that a literal name is compared as a constant.
  [[gnu::always_inline]] Given operator[](const char* name) {
    for (Entry& entry : std::span(entries_).first(count_)) {
      if (std::string_view(entry.name, entry.length) != name) continue;
      entry.is_read = true;
      return {{op_, name}, entry.value};
    }
    refuse_undeclared(name);
  }

  ConstView input(const char* name) { return call.input(name, (*this)[name].value); }
  [[gnu::always_inline]] std::optional<ConstView> optional_input(const char* name) {
    const nb::handle array = (*this)[name].value;
    return array.is_none() ? std::nullopt : std::optional(call.input(name, array));
  }
  const DeviceFunction* function(const char* name) { return function_.parse(call, (*this)[name]); }

  /// `out`, or a new array of the type `out_dtype` or else `dtype`.
  View output(const Dims& shape, DType dtype) {
    return call.output(shape, dtype, (*this)["out"].value, (*this)["out_dtype"].value);
  }

  /// An array that the caller gives to be written, such as a wanted gradient.
  std::optional<View> optional_output(const char* name) {
    const nb::handle array = (*this)[name].value;
    if (array.is_none()) return std::nullopt;
    return call.output({}, DType::float32, array, nb::none());
  }

  nb::object run(const auto& op) {
    check_all_read();
    return call.run(op);
  }

 private:
  struct Entry {
    const char* name;
    Py_ssize_t length;
    nb::handle value;
    bool is_read;
  };

  static constexpr std::size_t most_arguments = 32;

  [[noreturn]] void refuse_undeclared(const char* name) const;
  void check_all_read() const;
  nb::handle start(const nb::dict& arguments);

  const char* op_;
  std::array<Entry, most_arguments> entries_;
  std::size_t count_ = 0;
  FunctionArgument function_;

 public:
  Call call;
};

/// Makes `_core.call(name, arguments)` run `binding`.
void add_operator(const char* name, nb::object (*binding)(Invocation&));

// Each adds its family.
void add_attention();
void add_convolutions();
void add_experts();
void add_products();
void add_quantized();
void add_scaled_mm();

}  // namespace wootz::python
