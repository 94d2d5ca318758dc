// Planning and compiling for a card that is not here.

#include "cuda/runtime/dry_run.h"

#include <set>

#include "cuda/runtime/cards.h"
#include "cuda/runtime/compiler.h"
#include "probe_kernels.h"
#include "sandbox.h"
#include "wootz/error.h"
#include "wootz/matmul.h"

using namespace wootz;
using namespace wootz::test;
using namespace wootz::detail::cuda;

namespace {

constexpr GpuProperties h100{90, 132, 50 << 20, 227 << 10, true, 228 << 10, 2619.0 * 2 * 5120 / 8};

std::set<std::string> sources_of_a_product(const std::string& card) {
  const auto matrix = [](std::uintptr_t number) {
    return View{.data = reinterpret_cast<void*>(number << 40),
                .dtype = DType::bfloat16,
                .shape = {4096, 4096},
                .device = Device::cuda(0)};
  };
  const DryRun dry_run(card_named(card));
  matmul(matrix(1), matrix(2), matrix(3));
  std::set<std::string> texts;
  for (const KernelSource& kernel : dry_run.kernels()) {
    if (!contains(kernel.text, "ClearCounter")) texts.insert(kernel.text);
  }
  return texts;
}

}  // namespace

TEST(every_named_card_is_recognised_as_itself) {
  CHECK(card_named("h100") == h100);
  for (const std::string& name : card_names()) {
    CHECK(card_name(recognised(card_named(name))) == name);
  }
}

TEST(a_slightly_different_report_gives_the_named_card) {
  GpuProperties reported = h100;
  reported.memory_bytes_per_microsecond *= 0.97;
  reported.l2_bytes = 48 << 20;
  CHECK(recognised(reported) == h100);
}

TEST(any_other_card_has_a_description_that_gives_it_exactly) {
  GpuProperties reported = h100;
  reported.multiprocessors = 60;
  reported.memory_bytes_per_microsecond = 1676160.4;
  const GpuProperties card = recognised(reported);
  CHECK(card_name(card) == "90:60:51200:227:228:1676160");
  CHECK(card_named(card_name(card)) == card);
  for (const char* name : {"", "90:60", "75:40:4096:64:64:320000", "90:0:51200:227:228:1676160",
                           "90:60:51200:227:228:1676160:1"}) {
    check_contains(thrown_message<ValueError>([&] { card_named(name); }), "use h100, ");
  }
}

TEST(a_dry_run_notes_kernels_each_time_and_for_its_own_card) {
  unsetenv("WOOTZ_GPU_ARCH");
  const std::set<std::string> hopper = sources_of_a_product("h100");
  CHECK(hopper.size() == 1 && contains(*hopper.begin(), "HopperGemm"));
  CHECK(sources_of_a_product("h100") == hopper);
  CHECK(contains(*sources_of_a_product("a100").begin(), "PortableGemm"));
  setenv("WOOTZ_GPU_ARCH", "sm80", 1);
  CHECK(contains(*sources_of_a_product("h100").begin(), "PortableGemm"));
  unsetenv("WOOTZ_GPU_ARCH");
  CHECK(DryRun::current() == nullptr);
}

TEST(a_precompiled_kernel_is_found_in_a_moved_read_only_cache) {
  const Sandbox box;
  skip_without_nvrtc();
  const std::string source = probe_kernel("add", add_body).text;
  const auto with_cache = [&](const char* folder, const std::function<void()>& body) {
    return in_child([&] {
      setenv("WOOTZ_CACHE_DIR", (box.path() / folder).c_str(), 1);
      body();
      return std::to_string(compiled_count());
    });
  };
  const auto twice = [&] { CHECK(precompile(source, "sm_80") && !precompile(source, "sm_80")); };
  CHECK(with_cache("built", twice) == "1");
  fs::rename(box.path() / "built", box.path() / "moved");
  fs::permissions(box.path() / "moved", fs::perms::owner_write, fs::perm_options::remove);
  CHECK(with_cache("moved", [&] { cached_cubin(source, "sm_80"); }) == "0");

  fs::permissions(box.path() / "moved", fs::perms::all);
  check_contains(with_cache("moved", twice), "other users can write to it");
}

TEST(the_stated_cuda_version_limits_the_compiler) {
  const Sandbox box;
  for (const char* file : {"libnvrtc.so.12", "libnvrtc-builtins.so.12.20", "libnvrtc.so.13",
                           "libnvrtc-builtins.so.13.20"}) {
    write_file(box.path() / file, "not a library");
  }
  const auto chosen = [&](const char* version) {
    return in_child([&] {
      setenv("WOOTZ_CUDA_VERSION", version, 1);
      add_nvrtc_directory(box.path());
      return cuda_info().nvrtc_problem;
    });
  };
  check_contains(chosen("12"), "so.12");
  check_contains(chosen("11"), "WOOTZ_CUDA_VERSION is '11': use 12 or 13");
}

TEST(a_compiler_that_crashes_on_hopper_is_not_opened) {
  const Sandbox box;
  write_file(box.path() / "libnvrtc.so.12", "not a library");
  write_file(box.path() / "libnvrtc-builtins.so.12.0", "not a library");
  const std::string outcome = in_child([&] {
    setenv("WOOTZ_CUDA_VERSION", "12", 1);
    unsetenv("LD_LIBRARY_PATH");
    add_nvrtc_directory(box.path());
    if (!contains(cuda_info().nvrtc_problem, box.path().string())) return std::string("newer");
    return compile("", "sm_90a").log;
  });
  if (outcome == "newer") throw Skip("a newer NVRTC 12 is installed");
  check_contains(outcome, "crashes on Hopper's kernels. Run `pip install");
}
