#include "cpu/scratch.h"

#include <sys/mman.h>

#include <new>

namespace wootz::detail::cpu {

constexpr Index huge_page = 2 << 20;

void prefer_huge_pages([[maybe_unused]] void* block, [[maybe_unused]] Index bytes) {
#ifdef MADV_HUGEPAGE
  std::size_t room = bytes;
  if (std::align(huge_page, huge_page, block, room) != nullptr) {
    madvise(block, room / huge_page * huge_page, MADV_HUGEPAGE);
  }
#endif
}

Allocation::Allocation(Index least_bytes) {
  // A huge page spreads a packed block evenly over the sets of L2; scattered small ones do not.
  const Index alignment = least_bytes >= huge_page / 16 ? huge_page : line_bytes;
  bytes = round_up(least_bytes, alignment);
  memory.reset(std::aligned_alloc(alignment, bytes));
  if (memory == nullptr) throw std::bad_alloc();
  prefer_huge_pages(memory.get(), bytes);
}

float* scratch(Index words) {
  thread_local Allocation block;
  const Index bytes = words * Index{sizeof(float)};
  if (bytes > block.bytes) block = Allocation(bytes);
  // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it destroys a thread_local on return.
  return static_cast<float*>(block.memory.get());
}

}  // namespace wootz::detail::cpu
