#pragma once

// The runtime reads its environment once, so most tests run it in children of a parent that has
// not.

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <sstream>
#include <string>
#include <vector>

#include "check.h"
#include "wootz/info.h"

namespace wootz::test {

namespace fs = std::filesystem;

/// An empty folder, which is also the kernel cache of every process that starts using one now.
class Sandbox {
 public:
  Sandbox() {
    std::string name = fs::temp_directory_path() / "wootz-test-XXXXXX";
    CHECK(mkdtemp(name.data()) != nullptr);
    path_ = name;
    setenv("WOOTZ_CACHE_DIR", name.c_str(), 1);
  }
  ~Sandbox() {
    std::error_code ignored;
    fs::permissions(path_, fs::perms::owner_all, ignored);
    fs::remove_all(path_, ignored);
  }
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;

  const fs::path& path() const { return path_; }
  std::vector<fs::path> files() const { return {fs::directory_iterator(path_), {}}; }

 private:
  fs::path path_;
};

inline std::string read_file(const fs::path& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

inline void write_file(const fs::path& path, const std::string& contents) {
  fs::create_directories(path.parent_path());
  std::ofstream(path) << contents;
}

/// Runs a function in a forked process.
class Child {
 public:
  explicit Child(const std::function<std::string()>& body) {
    std::array<int, 2> ends = {};
    CHECK(pipe(ends.data()) == 0);
    pid_ = fork();
    CHECK(pid_ >= 0);
    if (pid_ == 0) {
      const std::string answer = answer_of(body);
      _exit(write(ends[1], answer.data(), answer.size()) == std::ssize(answer) ? 0 : 1);
    }
    close(ends[1]);
    answer_pipe_ = ends[0];
  }

  /// Waits for what the function returned, or "threw: <message>", or "died: <wait status>".
  std::string finish() const {
    std::string answer;
    for (char letter = 0; read(answer_pipe_, &letter, 1) == 1;) answer += letter;
    close(answer_pipe_);
    int status = 0;
    CHECK(waitpid(pid_, &status, 0) == pid_);
    return status == 0 ? answer : "died: " + std::to_string(status);
  }

 private:
  static std::string answer_of(const std::function<std::string()>& body) {
    try {
      return body();
    } catch (const std::exception& error) {
      return "threw: " + std::string(error.what());
    } catch (...) {
      return "a check failed";
    }
  }

  pid_t pid_ = 0;
  int answer_pipe_ = 0;
};

inline std::string in_child(const std::function<std::string()>& body) {
  return Child(body).finish();
}

/// Like CHECK(contains(...)), but a failure shows the text.
inline void check_contains(const std::string& text, const std::string& part,
                           const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  if (!contains(text, part)) fail("'" + part + "' is not in '" + text + "'", file, line);
}

inline void skip_without_nvrtc() {
  const std::string problem = in_child([] { return cuda_info().nvrtc_problem; });
  if (!problem.empty()) throw Skip(problem);
}

}  // namespace wootz::test
