#include "cuda/runtime/compiler.h"

#include <future>

#include "cuda/runtime/embedded_headers.h"
#include "probe_kernels.h"
#include "sandbox.h"

using namespace wootz::test;
using namespace wootz::detail::cuda;

namespace {

std::string source(const std::string& name = "add") { return probe_kernel(name, add_body).text; }

std::string log_of(const std::string& text, const char* architecture) {
  return in_child([&] { return compile(text, architecture).log; });
}

std::string cubin_in_new_process(const std::string& text, const char* architecture = "sm_80") {
  std::string cubin = in_child([&] { return cached_cubin(text, architecture); });
  check_contains(cubin.substr(0, 1000), "\177ELF");
  return cubin;
}

}  // namespace

TEST(the_device_headers_are_embedded_and_the_hosts_are_not) {
  const EmbeddedHeaders headers = embedded_headers();
  std::string names;
  for (const char* name : headers.names) names += std::string(name) + ";";
  check_contains(names, "wootz/activation.h;");
  check_contains(names, "wootz/ptx/tensor_map.h;");
  CHECK(!contains(names, "wootz/view.h") && headers.names.size() == headers.texts.size());
}

TEST(compiling_gives_the_ptxas_report_every_time_and_stores_nothing) {
  const Sandbox box;
  skip_without_nvrtc();
  for (const char* body : {add_body, add_body, slow_body, shared_body, cluster_body, tma_body}) {
    const std::string log = log_of(probe_kernel("probe", body).text, "sm_90a");
    check_contains(log, "'probe' for 'sm_90a'");
    check_contains(log, "0 bytes spill stores");
  }
  CHECK(box.files().empty());
}

TEST(an_error_points_at_its_line) {
  const Sandbox box;
  skip_without_nvrtc();
  const std::string message = log_of("\n\n__global__ void k() { misspelt(); }", "sm_80");
  check_contains(message, "threw: compiling a kernel failed");
  check_contains(message, "kernel.cu(3): error: identifier \"misspelt\" is undefined");
}

TEST(a_card_newer_than_the_compiler_gets_advice) {
  const Sandbox box;
  skip_without_nvrtc();
  check_contains(log_of(source(), "sm_990"), "If the card is newer than it, run `pip install");
}

TEST(a_cached_kernel_loads_without_opening_nvrtc) {
  const Sandbox box;
  skip_without_nvrtc();
  const fs::path nvrtc = in_child([] { return wootz::cuda_info().nvrtc_path; });
  const std::string compiled = cubin_in_new_process(source());
  CHECK(in_child([&] {
          add_nvrtc_directory(nvrtc.parent_path());
          CHECK(cached_cubin(source(), "sm_80") == compiled);
          return contains(read_file("/proc/self/maps"), "libnvrtc") ? "opened" : "not opened";
        }) == "not opened");
}

TEST(the_key_has_the_source_options_headers_and_compiler) {
  const Sandbox box;
  skip_without_nvrtc();
  const std::string first = cubin_in_new_process(source());
  const std::string entry = read_file(box.files().at(0));
  CHECK(contains(entry, embedded_headers().digest));
  CHECK(contains(entry, in_child([] { return "NVRTC " + open_nvrtc().build; })));
  CHECK(cubin_in_new_process(source("other")) != first);
  CHECK(cubin_in_new_process(source(), "sm_89") != first);
  CHECK(in_child([] { return std::to_string(wootz::cuda_info().cache_entries); }) == "3");
}

TEST(a_truncated_entry_is_rebuilt) {
  const Sandbox box;
  skip_without_nvrtc();
  const std::string compiled = cubin_in_new_process(source());
  const fs::path entry = box.files().at(0);
  const std::uintmax_t bytes = fs::file_size(entry);
  fs::resize_file(entry, bytes / 2);
  CHECK(cubin_in_new_process(source()).size() == compiled.size());
  CHECK(fs::file_size(entry) > bytes / 2);
}

TEST(without_a_home_kernels_come_from_memory) {
  const Sandbox box;
  skip_without_nvrtc();
  check_contains(in_child([&] {
                   unsetenv("WOOTZ_CACHE_DIR");
                   unsetenv("XDG_CACHE_HOME");
                   setenv("HOME", (box.path() / "missing").c_str(), 1);
                   CHECK(&cached_cubin(source(), "sm_80") == &cached_cubin(source(), "sm_80"));
                   return wootz::cuda_info().cache_problem;
                 }),
                 "no home folder: set WOOTZ_CACHE_DIR");
  CHECK(box.files().empty());
}

TEST(threads_of_several_processes_compile_each_kernel_once) {
  const Sandbox box;
  skip_without_nvrtc();
  const auto compile_in_threads = [] {
    std::array<std::future<const std::string*>, 8> cubins;
    for (std::size_t i = 0; i < cubins.size(); ++i) {
      cubins[i] = std::async(std::launch::async, [i] {
        return &cached_cubin(source("kernel" + std::to_string(i / 2)), "sm_80");
      });
    }
    for (std::size_t i = 0; i < cubins.size(); i += 2) {
      const std::string* cubin = cubins[i].get();
      CHECK(cubin == cubins[i + 1].get() && contains(*cubin, "kernel" + std::to_string(i / 2)));
    }
    return std::to_string(compiled_count());
  };
  std::vector<Child> children;
  while (children.size() < 8) children.emplace_back(compile_in_threads);
  int compiled = 0;
  for (const Child& child : children) compiled += std::stoi(child.finish());
  CHECK(compiled == 4 && box.files().size() == 4);
}
