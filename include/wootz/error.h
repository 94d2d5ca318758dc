#pragma once

#include <stdexcept>

namespace wootz {

/// Base of what Wootz throws. Arguments are checked before anything is written.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A shape, stride, device or option that cannot work.
struct ValueError : Error {
  using Error::Error;
};

/// An element type that the operator does not take.
struct TypeError : Error {
  using Error::Error;
};

/// An index that is out of range. Only the CPU can tell without waiting.
struct IndexError : Error {
  using Error::Error;
};

/// The GPU, its driver or the run-time compiler is missing or failed.
struct DeviceError : Error {
  using Error::Error;
};

}  // namespace wootz
