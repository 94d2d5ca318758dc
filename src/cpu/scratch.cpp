#include "cpu/scratch.h"

#include <sys/mman.h>

#include <cstdlib>
#include <memory>
#include <new>

namespace wootz::detail::cpu {
namespace {

struct Free {
  void operator()(void* block) const { std::free(block); }
};

}  // namespace

float* scratch(Index words) {
  thread_local std::unique_ptr<void, Free> block;
  thread_local Index capacity = 0;
  const Index bytes = words * Index{sizeof(float)};
  if (bytes > capacity) {
    // A huge page spreads a packed block evenly over the sets of L2; scattered small ones do not.
    constexpr Index huge_page = 2 << 20;
    const Index alignment = bytes >= huge_page / 16 ? huge_page : line_bytes;
    const Index size = round_up(bytes, alignment);
    void* larger = std::aligned_alloc(alignment, size);
    if (larger == nullptr) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
    if (alignment == huge_page) madvise(larger, size, MADV_HUGEPAGE);
#endif
    block.reset(larger);
    capacity = size;
  }
  // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it destroys a thread_local on return.
  return static_cast<float*>(block.get());
}

}  // namespace wootz::detail::cpu
