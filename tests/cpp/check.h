#pragma once

// The tests also run cross-compiled and on machines with only a compiler, so they use no framework.

#include <stdexcept>
#include <string>

namespace wootz::test {

/// Thrown by a test that cannot run here. CTest shows a program whose tests all skip as skipped.
struct Skip : std::runtime_error {
  using std::runtime_error::runtime_error;
};

bool add_test(const char* name, void (*body)()) noexcept;

/// Ends the running test as failed.
[[noreturn]] void fail(const std::string& what, const char* file = __builtin_FILE(),
                       int line = __builtin_LINE());

/// The message of the `Kind` that `body` must throw.
template <class Kind, class Body>
std::string thrown_message(const Body& body, const char* file = __builtin_FILE(),
                           int line = __builtin_LINE()) {
  try {
    body();
  } catch (const Kind& error) {
    return error.what();
  }
  fail("nothing was thrown", file, line);
}

inline bool contains(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

}  // namespace wootz::test

#define TEST(name)                                                     \
  static void name();                                                  \
  static const bool name##_added = wootz::test::add_test(#name, name); \
  static void name()

#define CHECK(...) ((__VA_ARGS__) ? void() : wootz::test::fail(#__VA_ARGS__))
