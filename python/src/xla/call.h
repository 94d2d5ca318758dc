#pragma once

#include <vector>

#include "wootz/context.h"
#include "xla/attribute.h"

namespace wootz::python::xla {

/// One call of an operator from a compiled program: XLA's buffers, stream and memory.
class Call final : private ScratchAllocator {
 public:
  Call(const api::Frame& frame, Device::Kind kind);
  ~Call() override;
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  ConstView input(Attribute array) const;

  /// The results are in the order in which the binding asks for them. The trace has run the same
  /// binding to find their shapes and types, and the operator checks them again.
  View next_result();

  /// Once the binding has taken all results.
  Context context();

 private:
  View view_of(const api::Buffers& buffers, std::int64_t index, const char* orders) const;
  void check(api::Error* error, const std::string& doing) const;

  void* allocate(std::size_t bytes, Device device, void* stream) override;
  void release(void* block, Device device, void* stream) noexcept override;

  const api::Frame& frame_;
  Attribute attributes_;
  Device device_;
  void* stream_ = nullptr;
  std::int64_t results_taken_ = 0;
  std::vector<api::Free> scratch_;
};

}  // namespace wootz::python::xla
