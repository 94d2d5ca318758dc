// What the runtime asks of the driver, and what it says when there is none. No GPU is needed.

#include "cuda/runtime/driver.h"

#include <optional>

#include "cuda/runtime/gpu.h"
#include "cuda/runtime/scratch.h"
#include "cuda/runtime/shared_library.h"
#include "cuda/runtime/stream.h"
#include "cuda/runtime/tensor_map.h"
#include "fake_driver.h"
#include "probe_kernels.h"
#include "sandbox.h"
#include "wootz/attention.h"

using namespace wootz;
using namespace wootz::test;
using namespace wootz::detail::cuda;

#ifndef FAKE_DRIVER
#define FAKE_DRIVER ""
#endif

namespace {

void* stream(std::uintptr_t number) { return reinterpret_cast<void*>(number); }

/// Runs `body` in a new process. Returns the calls that it made, or the message that it threw.
std::string with_fake_driver(const std::function<void(FakeDriver&)>& body) {
  if (!fs::exists(FAKE_DRIVER)) throw Skip("the fake driver is built only where cuda.h is");
  const Sandbox box;
  return in_child([&] {
    unsetenv("WOOTZ_GPU_ARCH");
    decltype(&fake_driver) settings = nullptr;
    SharedLibrary(FAKE_DRIVER).bind(settings, "fake_driver");
    body(*settings());
    return "calls: " + settings()->calls + ".";
  });
}

/// Throws the problem, once every way of asking has agreed on it.
void report_no_gpu() {
  const CudaInfo info = cuda_info();
  CHECK(device_count() == 0 && info.devices.empty() && info.driver_version.empty());
  CHECK(thrown_message<DeviceError>([] { DeviceScope scope(0); }) == info.driver_problem);
  gpu_properties(0);
}

void check_problem(const FakeDriver& settings, const std::string& expected) {
  check_contains(with_fake_driver([&](FakeDriver& fake) {
                   fake = settings;
                   report_no_gpu();
                 }),
                 expected);
}

}  // namespace

TEST(without_a_driver_there_is_no_gpu_and_advice) {
  const Sandbox box;
  if (in_child([] { return std::to_string(driver_version()); }) != "0") throw Skip("has a driver");
  const std::string message = in_child([] {
    report_no_gpu();
    return "";
  });
  check_contains(message, "threw: no usable NVIDIA driver");
  check_contains(message, "install it from https://www.nvidia.com/drivers");
}

TEST(each_unusable_driver_says_why) {
  const auto failing = [](int version, int init_result) {
    FakeDriver settings;
    settings.version = version;
    settings.init_result = init_result;
    return settings;
  };
  check_problem(failing(0, 0), "the CUDA toolkit's stub");
  check_problem(failing(11080, 0), "stops at CUDA 11.8");
  check_problem(failing(13000, api::error_no_device), "CUDA_VISIBLE_DEVICES");
  check_problem(failing(13000, api::error_not_initialized), "'spawn'");
  check_problem(failing(13000, 803), "did not start: refused (NAME)");
}

TEST(an_unknown_architecture_setting_is_refused) {
  const Sandbox box;
  check_contains(in_child([] {
                   setenv("WOOTZ_GPU_ARCH", "ampere", 1);
                   return thrown_message<ValueError>(cuda_info);
                 }),
                 "WOOTZ_GPU_ARCH is 'ampere': use sm80");
}

TEST(cards_are_described_without_making_a_context) {
  const std::string calls = with_fake_driver([](FakeDriver&) {
    const CudaInfo info = cuda_info();
    CHECK(device_count() == 3 && info.driver_version == "13.0" && info.driver_problem.empty());
    const GpuInfo& first = info.devices.at(0);
    CHECK(first.name == "Fake" && first.memory_bytes == 80LL << 30 && first.l2_bytes == 5000);
    CHECK(first.code_path == "hopper" && info.devices.at(1).code_path == "portable");
    CHECK(info.devices.at(2).code_path == "unsupported");
    CHECK(gpu_properties(0).architecture() == "sm_90a" && gpu_properties(0).shared_bytes == 200000);
    CHECK(gpu_properties(1).architecture() == "sm_86");
    CHECK(contains(thrown_message<DeviceError>([] { gpu_properties(2); }), "needs sm_80"));
    CHECK(contains(thrown_message<DeviceError>([] { gpu_properties(3); }), "no device cuda:3"));
    CHECK(contains(thrown_message<DeviceError>([] { gpu_properties(-1); }), "no device cuda:-1"));
  });
  check_contains(calls, "calls: .");
}

TEST(sm80_forces_the_portable_path) {
  const std::string calls = with_fake_driver([](FakeDriver&) {
    setenv("WOOTZ_GPU_ARCH", "sm80", 1);
    const GpuProperties& gpu = gpu_properties(0);
    CHECK(!gpu.hopper && gpu.shared_bytes == 99 << 10 && gpu.architecture() == "sm_90");
  });
  check_contains(calls, "calls: .");
}

TEST(a_scope_switches_context_only_when_it_must) {
  const std::string calls = with_fake_driver([](FakeDriver&) {
    const DeviceScope first(0);
    const DeviceScope again(0);
    const DeviceScope second(1);
  });
  check_contains(calls, "calls: push 0x1;push 0x2;pop;pop;.");
}

TEST(a_kernel_loads_once_per_device_and_launches_as_asked) {
  const Sandbox box;
  skip_without_nvrtc();
  const std::string calls = with_fake_driver([](FakeDriver&) {
    const KernelSource source = probe_kernel("add", add_body);
    const DeviceScope scope(0);
    const int parameter = 42;
    Kernel::load(0, source).launch({.blocks = 3}, stream(5), &parameter);
    const LaunchShape shape = {8, 384, 2, 1000, true};
    const Kernel kernel = Kernel::load(0, source);
    kernel.launch(shape, stream(5), &parameter);
    CHECK(kernel.resident_clusters(shape) == 45 && kernel.resident_clusters(shape) == 45);
    CHECK(Kernel::load(1, source).resident_clusters({}) == 200);
    CHECK(contains(thrown_message<DeviceError>([&] {
                     Kernel::load(0, {"absent", source.text});
                   }),
                   "loading kernel absent failed"));
  });
  check_contains(
      calls,
      "calls: push 0x1;load ELF;allow 199984;launch 3x128+0 on 0x5 with 42;"
      "launch 8x384+1000 cluster 211 overlap 1 on 0x5 with 42;"
      "clusters 2x384+1000 cluster 211;"
      "push 0x2;load ELF;allow 199984;pop;push 0x2;blocks 128;pop;load ELF;unload;pop;.");
}

TEST(scratch_comes_from_one_pool_in_stream_order) {
  const std::string calls = with_fake_driver([](FakeDriver&) {
    const DeviceScope scope(1);
    const auto allocate = [](std::size_t bytes) {
      return Scratch(bytes, Device::cuda(1), {.stream = stream(5)}).data() != nullptr;
    };
    CHECK(!allocate(0) && allocate(100));
    CHECK(contains(thrown_message<DeviceError>([&] { allocate(1ULL << 40); }), "out of memory"));
    CHECK(allocate(200));
  });
  check_contains(calls,
                 "calls: push 0x2;pool 1;keep 1073741824;alloc 100 on 0x5;free on 0x5;"
                 "alloc 1099511627776 on 0x5;alloc 200 on 0x5;free on 0x5;pop;.");
}

TEST(a_merge_frees_its_scratch_in_the_context_of_its_device) {
  const Sandbox box;
  skip_without_nvrtc();
  const std::string calls = with_fake_driver([](FakeDriver&) {
    const auto array = [](std::uintptr_t slot, DType dtype, const Dims& shape) {
      return View{reinterpret_cast<void*>(slot << 20), dtype, shape, {}, Device::cuda(1)};
    };
    const Dims rows{1, 1, 1, 8};
    const View lse = array(1, DType::float32, {1, 1, 1});
    // Parts of two types meet in scratch memory.
    const AttentionPart parts[] = {{array(2, DType::float32, rows), lse},
                                   {array(3, DType::float16, rows), lse}};
    merge_attention(parts, array(4, DType::float32, rows));
  });
  check_contains(calls, "free on 0;pop;.");
}

TEST(scratch_prefers_the_callers_allocator) {
  struct Lender : ScratchAllocator {
    std::array<std::byte, 8> block = {};
    int lent = 0;
    void* allocate(std::size_t bytes, Device device, void* on) override {
      lent += bytes == block.size() && device == Device::cuda(1) && on == stream(5);
      return block.data();
    }
    void release(void* given, Device, void* on) noexcept override {
      lent -= given == block.data() && on == stream(5);
    }
  } lender;
  {
    const Scratch scratch(8, Device::cuda(1), {stream(5), &lender});
    CHECK(scratch.data() == lender.block.data() && lender.lent == 1);
  }
  CHECK(lender.lent == 0);
}

TEST(moved_events_and_buffers_are_released_once) {
  const std::string calls = with_fake_driver([](FakeDriver&) {
    const DeviceScope scope(0);
    Event recorded(0, stream(5));
    const Event event = std::move(recorded);
    CHECK(!event.done());
    event.make_wait(stream(6));
    DeviceBuffer allocated(100, 1, stream(5));
    const DeviceBuffer buffer = std::move(allocated);
    CHECK(buffer.data() != nullptr && DeviceBuffer(0, 1, nullptr).data() == nullptr);
  });
  check_contains(calls,
                 "calls: push 0x1;record on 0x5;query;wait on 0x6;push 0x2;alloc 100;pop;"
                 "push 0x2;record on 0;wait;destroy;free;pop;destroy;pop;.");
}

TEST(only_small_tensor_maps_of_old_drivers_are_patched) {
  for (const int version : {13010, 13020}) {
    const std::string calls = with_fake_driver([&](FakeDriver& fake) {
      fake.version = version;
      const DeviceScope scope(0);
      const auto bits = [](std::uint64_t columns, std::uint64_t row_bytes) {
        const TiledLayout layout = {nullptr, 2, {columns, 2, 2}, {row_bytes, 65536}, {64, 8, 1}};
        return encode_tensor_map(layout).opaque[1] >> 20;
      };
      CHECK(bits(16384, 32768) == 7);  // Spans exactly 128 KiB.
      CHECK(bits(16383, 32768) == (version == 13010 ? 5 : 7));
      CHECK(contains(thrown_message<DeviceError>([&] { bits(8, 18); }), "strides (18, 65536)"));
      const Im2colLayout image{.rank = 3,
                               .extents = {8, 9, 1},
                               .stride_bytes = {16, 144},
                               .lower = {1},
                               .upper = {2},
                               .pixels = 128};
      CHECK(encode_tensor_map(image).opaque[1] >> 20 == (version == 13010 ? 5 : 7));
    });
    check_contains(calls, "calls: push 0x1;map 1 3 16384 32768 64 3 2;");
    check_contains(calls, "im2col 1 3 1 2 64 128;");
  }
}

TEST(a_fork_loses_the_gpu_only_after_its_use) {
  const std::string calls = with_fake_driver([](FakeDriver&) {
    CHECK(driver_version() == 13000);
    CHECK(in_child([] { return gpu_properties(0).architecture(); }) == "sm_90a");
    std::optional<DeviceBuffer> buffer(std::in_place, 100, 0, nullptr);
    CHECK(contains(in_child([&] {
                     buffer.reset();
                     report_no_gpu();
                     return "";
                   }),
                   "threw: the GPU cannot be used in a process that was forked"));
    CHECK(device_count() == 3);
  });
  check_contains(calls,
                 "calls: push 0x1;alloc 100;pop;push 0x1;record on 0;wait;destroy;free;pop;.");
}
