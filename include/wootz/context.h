#pragma once

#include <cstddef>

#include "wootz/view.h"

namespace wootz {

/// Lends a GPU call its temporary memory, in stream order: a block is released as soon as the
/// work that uses it is queued, so only later work on `stream` may reuse it.
class ScratchAllocator {
 public:
  virtual ~ScratchAllocator() = default;
  /// Returns device memory aligned to 256 bytes, or throws.
  virtual void* allocate(std::size_t bytes, Device device, void* stream) = 0;
  virtual void release(void* block, Device device, void* stream) noexcept = 0;
};

/// Where and how a call runs. CPU calls have no stream, and are complete when they return.
struct Context {
  void* stream = nullptr;                 ///< A cudaStream_t. Null is the default stream.
  ScratchAllocator* allocator = nullptr;  ///< Null uses the driver's stream-ordered allocator.
  /// Whether a token's bits must not depend on what else is in the call: a row of a plain,
  /// gathered, quantized or 8-bit product or of an expert layer, or a query of attention.
  /// WOOTZ_BATCH_INVARIANT=1 asks for that in every call.
  bool batch_invariant = false;
};

}  // namespace wootz
