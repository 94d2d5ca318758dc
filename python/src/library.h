#pragma once

#include <nanobind/stl/optional.h>

#include <cstdint>
#include <optional>
#include <string>

#include "bindings.h"
#include "wootz/view.h"

namespace wootz::python {

/// A cudaStream_t. The legacy default stream is always 0.
using Stream = std::uintptr_t;

/// How messages refer to an argument.
struct Name {
  const char* op;
  const char* argument;

  /// "matmul: a"
  std::string text() const { return std::string(op) + ": " + argument; }
};

/// An array's memory, and what keeps it alive if the array itself does not.
struct Exported {
  View view;
  nb::object owner;
};

/// An array library, seen through its adapter in `wootz._arrays`, where the methods are documented.
/// Those that every call needs are virtual, so that a library can answer without running Python.
class Library {
 public:
  /// Throws TypeError for what is not an array.
  static const Library& of(nb::handle array, Name name);

  explicit Library(nb::handle adapter);
  virtual ~Library() = default;

  nb::handle adapter() const { return adapter_; }
  bool has_streams() const { return has_streams_; }

  virtual Exported export_array(nb::handle array, Name name, std::optional<Stream> stream) const;
  virtual Stream current_stream(int gpu) const;
  virtual nb::object empty(nb::handle like, const Dims& shape, DType dtype, Device device,
                           std::optional<Stream> stream) const;
  virtual nb::object publish(nb::handle result, nb::handle like, Stream stream) const;
  virtual bool needs_gradient(nb::handle array, Name name) const;

 private:
  nb::object adapter_;
  bool has_streams_;
};

}  // namespace wootz::python
