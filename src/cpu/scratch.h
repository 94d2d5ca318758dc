#pragma once

#include <cstdlib>
#include <memory>

#include "cpu/kernels.h"

namespace wootz::detail::cpu {

struct Free {
  void operator()(void* block) const { std::free(block); }
};

/// glibc maps a block of this size anew each time, so each of its pages faults.
inline constexpr Index always_fresh_bytes = 32 << 20;

/// Asks Linux for the huge pages that fit a new block. They fault far less often.
void prefer_huge_pages(void* block, Index bytes);

/// Line-aligned, and in huge pages if it is large. Throws std::bad_alloc.
struct Allocation {
  Allocation() = default;
  explicit Allocation(Index least_bytes);

  std::unique_ptr<void, Free> memory;
  Index bytes = 0;
};

/// Line-aligned memory that is the calling thread's until it next asks. Throws std::bad_alloc.
/// The largest block so far is kept, because fresh pages can cost more than the product.
float* scratch(Index words);

}  // namespace wootz::detail::cpu
