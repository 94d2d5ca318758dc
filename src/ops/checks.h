#pragma once

#include <initializer_list>
#include <string>

#include "wootz/activation.h"
#include "wootz/error.h"
#include "wootz/view.h"

namespace wootz::detail {

/// An array with the name that messages call it by.
struct Argument {
  const char* name;
  const ConstView& view;
};

/// The rules that hold for every operator. Each message starts with the operator's name.
class Checks {
 public:
  explicit Checks(const char* op) : op_(op) {}

  template <class Kind = ValueError>
  [[noreturn]] void fail(const std::string& message) const {
    throw Kind(op_ + (": " + message));
  }

  /// A type that `is_taken`. `taken` names those that are.
  void type(const Argument& array, bool is_taken, std::string_view taken) const;

  /// Well-formed arrays of the types that operators compute with, all on one device.
  void float_arrays(std::initializer_list<Argument> arrays) const;

  /// A well-formed array of any integer type, on the device of `input`.
  void integer_array(const Argument& array, const Argument& input) const;

  /// A well-formed array of any type, on the device of `input`.
  void any_array(const Argument& array, const Argument& input) const;

  /// A shape within the size limit.
  void size(const char* name, const Dims& shape) const;

  /// An output of the given shape, on the device of `input`, that does not overlap itself.
  void output(const ConstView& out, const Dims& shape, const Argument& input,
              const char* name = "out") const;

  /// The shape and overlap of a well-formed output of any type.
  void any_output(const ConstView& out, const Dims& shape, const char* name) const;

  /// An input that shares no memory with the output.
  void apart(const ConstView& out, const Argument& input, const char* name = "out") const;

  /// An input that shares no memory with the output, or is the output, element for element.
  void apart_or_same(const ConstView& out, const Argument& input) const;

  void option(Activation activation) const;
  void option(Precision precision) const;

 private:
  void well_formed(const Argument& array) const;
  void same_device(const Argument& first, const Argument& other) const;

  const char* op_;
};

}  // namespace wootz::detail
