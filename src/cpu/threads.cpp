#include "cpu/threads.h"

#include <pthread.h>

#include <cstdio>

namespace wootz::detail::cpu {
namespace {

// Linux flags a process from its fork to its next exec.
bool forked_before_loading() noexcept {
  constexpr unsigned forked_without_exec = 0x40;
  unsigned flags = 0;
  std::FILE* stat = std::fopen("/proc/self/stat", "re");
  if (stat == nullptr) return false;
  const bool parsed = std::fscanf(stat, "%*[^)]) %*c %*d %*d %*d %*d %*d %u", &flags) == 1;
  std::fclose(stat);
  return parsed && (flags & forked_without_exec) != 0;
}

// OpenMP's threads do not survive a fork, and the child would wait for them for ever. Another
// library may have started them, so the watch begins when this one is loaded.
bool is_forked_child = forked_before_loading();
[[maybe_unused]] const int watch = pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });

}  // namespace

int thread_count() { return is_forked_child ? 1 : omp_get_max_threads(); }

}  // namespace wootz::detail::cpu
