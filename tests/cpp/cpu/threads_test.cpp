#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <new>

#include "check.h"
#include "cpu/scratch.h"
#include "operators/gemm_case.h"
#include "wootz/info.h"

namespace wootz::test {
namespace {

void check_threaded_product(int seed) {
  Random random(seed);
  check_case(random, dense_case({90, 100, 110}, DType::float32, "NT"));
}

TEST(callers_on_several_threads_do_not_disturb_each_other) {
  std::vector<std::future<void>> callers(4);
  for (int caller = 0; caller < 4; ++caller) {
    callers[caller] = std::async(std::launch::async, [=] {
      for (int call = 0; call < 4; ++call) check_threaded_product(4 * caller + call);
    });
  }
  for (auto& caller : callers) caller.get();
}

TEST(a_forked_child_computes_on_one_thread) {
  if (cpu_info().threads == 1) throw Skip("OpenMP has only one thread");
  check_threaded_product(0);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);  // Ends a child that waits for its parent's threads.
    try {
      check_threaded_product(1);
      _exit(cpu_info().threads == 1 ? 0 : 1);
    } catch (...) {
      _exit(2);
    }
  }
  int status = -1;
  CHECK(child > 0 && waitpid(child, &status, 0) == child);
  CHECK(status == 0);
  CHECK(cpu_info().threads > 1);
}

TEST(a_failed_allocation_throws_and_the_next_call_works) {
#ifdef __SANITIZE_ADDRESS__
  throw Skip("AddressSanitizer aborts on an impossible allocation");
#endif
  thrown_message<std::bad_alloc>([] { detail::cpu::scratch(Index{1} << 58); });
  check_threaded_product(0);
}

}  // namespace
}  // namespace wootz::test
