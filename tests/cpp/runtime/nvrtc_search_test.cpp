#include "cuda/runtime/nvrtc_search.h"

#include "cuda/runtime/compiler.h"
#include "sandbox.h"
#include "wootz/error.h"

using namespace wootz::test;
using namespace wootz::detail::cuda;

namespace {

/// The files of a wheel. They are not libraries, as the search opens nothing.
fs::path install(const fs::path& directory, const std::string& version,
                 const std::string& contents = "code") {
  write_file(directory / ("libnvrtc.so." + version.substr(0, 2)), contents);
  write_file(directory / ("libnvrtc-builtins.so." + version), "builtins");
  return directory;
}

std::string refusal(const std::vector<fs::path>& directories, int driver_version) {
  return thrown_message<wootz::DeviceError>([&] { find_nvrtc(directories, driver_version); });
}

}  // namespace

TEST(the_newest_that_the_driver_runs_is_taken) {
  const Sandbox box;
  const std::vector directories = {
      box.path() / "missing", install(box.path() / "a", "12.4"), install(box.path() / "b", "13.1"),
      install(box.path() / "c", "12.10"), install(box.path() / "d", "13.1")};
  CHECK(find_nvrtc(directories, 12020).builtins == box.path() / "c/libnvrtc-builtins.so.12.10");
  CHECK(find_nvrtc(directories, 13000).library == box.path() / "b/libnvrtc.so.13");
  CHECK(find_nvrtc(directories, 14000).version == 13010);
  CHECK(find_nvrtc(directories, 0).version == 13010);
}

TEST(a_build_is_known_by_its_version_and_size_but_not_its_place) {
  const Sandbox box;
  const auto build = [&](const char* folder, const char* version, const char* contents) {
    return find_nvrtc({install(box.path() / folder, version, contents)}, 0).build;
  };
  CHECK(build("a", "13.0", "code") == build("b", "13.0", "code"));
  CHECK(build("a", "13.0", "code") != build("c", "13.1", "code"));
  CHECK(build("a", "13.0", "code") != build("d", "13.0", "patched code"));
}

TEST(a_missing_one_names_the_wheel_for_the_driver_and_the_folders) {
  const Sandbox box;
  write_file(box.path() / "libnvrtc.so.12", "without its builtins");
  check_contains(refusal({box.path()}, 12080), "pip install -U 'nvidia-cuda-nvrtc-cu12==12.*'");
  check_contains(refusal({box.path()}, 13000), "pip install -U 'nvidia-cuda-nvrtc==13.*'");
  check_contains(refusal({box.path()}, 0), box.path());
}

TEST(one_that_is_too_new_for_the_driver_is_named) {
  const Sandbox box;
  check_contains(refusal({install(box.path(), "13.0")}, 12080),
                 "libnvrtc.so.13 is too new for this CUDA 12.8 driver");
}

TEST(the_loader_path_comes_before_the_toolkits) {
  CHECK(in_child([] {
          setenv("LD_LIBRARY_PATH", "/a::/b c", 1);
          setenv("CUDA_HOME", "/home", 1);
          setenv("CUDA_PATH", "", 1);
          std::string all;
          for (const fs::path& directory : system_nvrtc_directories())
            all += directory.string() + ";";
          return all;
        }) == "/a;/b c;/home/lib64;/home/lib;/usr/local/cuda/lib64;/usr/local/cuda/lib;");
}

TEST(an_added_folder_is_searched_and_a_broken_library_reported) {
  const Sandbox box;
  const std::string problem = in_child([&] {
    install(box.path(), "12.20");
    add_nvrtc_directory(install(box.path(), "13.20"));
    return wootz::cuda_info().nvrtc_problem;
  });
  check_contains(problem, "NVRTC does not open (" + box.path().string());
}
