#pragma once

// The parts of the DLPack ABI that nanobind does not declare, and conversions to Wootz's types.

#include <nanobind/ndarray.h>

#include <optional>

#include "bindings.h"
#include "wootz/view.h"

namespace wootz::python::dlpack {

using Tensor = nb::dlpack::dltensor;

struct Version {
  std::uint32_t major;
  std::uint32_t minor;
};

/// What a capsule named "dltensor_versioned" points to. A legacy one starts with its Tensor.
struct VersionedTensor {
  static constexpr std::uint64_t read_only = 1;
  static constexpr std::uint64_t copied = 2;

  Version version;
  void* manager;
  void (*deleter)(VersionedTensor*);
  std::uint64_t flags;
  Tensor tensor;
};

/// The table behind a type's `__dlpack_c_exchange_api__`. Its functions return 0, or set a Python
/// error, and order no streams.
struct ExchangeApi {
  Version version;
  const ExchangeApi* older;
  void* allocate;
  void* export_owning;
  void* import_owning;
  int (*borrow)(void* array, Tensor* tensor);  ///< May be null.
  int (*current_stream)(std::int32_t device_type, std::int32_t device_index, void** stream);
};

/// Null when the array's type has no table that can borrow.
const ExchangeApi* exchange_api(nb::handle array);

/// Empty if the library refuses, or a view cannot describe the array.
std::optional<View> borrow(const ExchangeApi& api, nb::handle array);
void* current_stream(const ExchangeApi& api, int gpu);

nb::dlpack::dtype element_type(DType dtype);

// Errors continue a sentence that starts with the argument's name: "has type complex64; ...".
View to_view(const Tensor& tensor);

/// The capsule is not consumed, so it keeps the memory alive and frees it in the end.
View capsule_view(nb::handle capsule);

/// Whether writing through the capsule is allowed, and reaches the array that it came from.
bool is_writable(nb::handle capsule);

}  // namespace wootz::python::dlpack
