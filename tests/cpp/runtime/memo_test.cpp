#include "cuda/runtime/memo.h"

#include <atomic>
#include <chrono>
#include <future>
#include <thread>
#include <vector>

#include "check.h"

using namespace std::chrono_literals;
using wootz::detail::cuda::Memo;

TEST(threads_that_want_one_key_make_it_once) {
  Memo<int, int> memo;
  std::atomic<int> made = 0;
  const auto make = [&] {
    std::this_thread::sleep_for(50ms);
    return ++made;
  };
  std::vector<std::future<int>> answers(8);
  for (auto& answer : answers) answer = std::async([&] { return memo.get(7, make); });
  for (auto& answer : answers) CHECK(answer.get() == 1);
  CHECK(made == 1);
}

TEST(making_one_key_does_not_hold_up_another) {
  Memo<int, bool> memo;
  std::future<bool> other;
  CHECK(memo.get(1, [&] {
    other = std::async(std::launch::async, [&] { return memo.get(2, [] { return true; }); });
    return other.wait_for(10s) == std::future_status::ready;
  }));
}

TEST(a_failure_is_not_remembered) {
  Memo<int, int> memo;
  wootz::test::thrown_message<std::runtime_error>(
      [&] { memo.get(1, []() -> int { throw std::runtime_error("out of memory"); }); });
  CHECK(memo.get(1, [] { return 5; }) == 5);
}
