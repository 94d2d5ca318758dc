#include "cpu/scratch.h"

#include <sys/mman.h>

#include <new>

namespace wootz::detail::cpu {

Allocation::Allocation(Index least_bytes) {
  // A huge page spreads a packed block evenly over the sets of L2; scattered small ones do not.
  constexpr Index huge_page = 2 << 20;
  const Index alignment = least_bytes >= huge_page / 16 ? huge_page : line_bytes;
  bytes = round_up(least_bytes, alignment);
  memory.reset(std::aligned_alloc(alignment, bytes));
  if (memory == nullptr) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  if (alignment == huge_page) madvise(memory.get(), bytes, MADV_HUGEPAGE);
#endif
}

float* scratch(Index words) {
  thread_local Allocation block;
  const Index bytes = words * Index{sizeof(float)};
  if (bytes > block.bytes) block = Allocation(bytes);
  // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it destroys a thread_local on return.
  return static_cast<float*>(block.memory.get());
}

}  // namespace wootz::detail::cpu
