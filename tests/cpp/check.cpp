#include "check.h"

#include <iostream>
#include <utility>
#include <vector>

namespace wootz::test {
namespace {

// Not a std::exception, so that no handler in a test or in the library swallows it.
struct Failure {
  std::string what;
};

auto& tests() {
  static std::vector<std::pair<std::string, void (*)()>> all;
  return all;
}

}  // namespace

bool add_test(const char* name, void (*body)()) noexcept {
  tests().emplace_back(name, body);
  return true;
}

void fail(const std::string& what, const char* file, int line) {
  throw Failure{std::string(file) + ":" + std::to_string(line) + ": " + what};
}

}  // namespace wootz::test

/// Runs the tests whose names contain the first argument, or all of them.
int main(int argc, char** argv) {
  using namespace wootz::test;
  int passed = 0;
  int failed = 0;
  int skipped = 0;
  for (const auto& [name, body] : tests()) {
    if (argc > 1 && !contains(name, argv[1])) continue;
    try {
      body();
      ++passed;
    } catch (const Skip& skip) {
      std::cout << "SKIP " << name << ": " << skip.what() << '\n';
      ++skipped;
    } catch (const Failure& failure) {
      std::cout << "FAIL " << name << ": " << failure.what << '\n';
      ++failed;
    } catch (const std::exception& error) {
      std::cout << "FAIL " << name << " threw: " << error.what() << '\n';
      ++failed;
    }
  }
  std::cout << passed << " passed, " << failed << " failed, " << skipped << " skipped\n";
  if (failed > 0) return 1;
  return passed > 0 ? 0 : 77;
}
