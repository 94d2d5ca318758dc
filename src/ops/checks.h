#pragma once

#include <initializer_list>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "wootz/activation.h"
#include "wootz/error.h"
#include "wootz/view.h"

namespace wootz::detail {

/// An array with the name that messages call it by.
struct Argument {
  const char* name;
  const ConstView& view;
};

/// "a has shape (2, 3)"
std::string describe_shape(const Argument& array);
/// "a has shape (2, 3) and b has shape (3, 4)"
std::string describe_shapes(const Argument& first, const Argument& second);

/// The rules that hold for every operator. Each message starts with the operator's name.
class Checks {
 public:
  explicit Checks(const char* op) : op_(op) {}

  template <class Kind = ValueError>
  [[noreturn]] void fail(const std::string& message) const {
    throw Kind(op_ + (": " + message));
  }

  [[noreturn]] void refuse_shape(const Argument& array, const std::string& advice) const;

  /// An array of `rank` axes, which `names` spells out.
  void axes(const Argument& array, int rank, const char* names) const;

  /// An array of exactly that shape, for the reason `why`.
  void shape(const Argument& array, const Dims& wanted, const char* why) const;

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

/// For a call with several outputs: the arrays that the next one must not overlap.
class TakenMemory {
 public:
  TakenMemory(const Checks& checks, std::span<const Argument> inputs);

  /// Checks that `output` overlaps no input and no earlier output.
  void take(const Argument& output);

 private:
  Checks checks_;
  std::vector<std::pair<const char*, ConstView>> taken_;
};

}  // namespace wootz::detail
