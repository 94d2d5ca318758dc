// The runtime on a real GPU.

#include "cuda/runtime/gpu.h"

#include <future>
#include <numeric>
#include <optional>

#include "cuda/runtime/driver.h"
#include "cuda/runtime/scratch.h"
#include "cuda/runtime/shared_library.h"
#include "cuda/runtime/stream.h"
#include "cuda/runtime/tensor_map.h"
#include "probe_kernels.h"
#include "sandbox.h"

using namespace wootz;
using namespace wootz::test;
using namespace wootz::detail::cuda;

namespace {

using Words = std::vector<unsigned>;

/// Calls a driver function that only the tests need. Arguments must have its exact types.
template <class... Arguments>
void call(const char* symbol, Arguments... arguments) {
  api::Result (*function)(Arguments...) = nullptr;
  SharedLibrary("libcuda.so.1").bind(function, symbol);
  check(function(arguments...), symbol);
}

int device_or_skip() {
  static const Sandbox cache;
  if (device_count() == 0) throw Skip(cuda_info().driver_problem);
  return 0;
}

/// A stream that is not ordered with any other, and a buffer for results.
struct Lane {
  explicit Lane(int device = device_or_skip())
      : device(device), scope(device), buffer(4096, device, nullptr) {
    constexpr unsigned non_blocking = 1;
    call("cuStreamCreate", &stream, non_blocking);
    call("cuMemsetD8Async", buffer.data(), std::uint8_t{0}, std::size_t{4096}, stream);
    call("cuStreamSynchronize", stream);
  }

  void run(const KernelSource& source, const LaunchShape& shape, const Probe& probe) const {
    Kernel::load(device, source).launch(shape, stream, &probe);
  }

  Words result(std::size_t count) const {
    Words words(count);
    call("cuMemcpyDtoHAsync_v2", words.data(), buffer.data(), count * sizeof(unsigned), stream);
    call("cuStreamSynchronize", stream);
    return words;
  }

  /// Leaves 128 words of `value + 1` in the buffer.
  void add_through_scratch(const KernelSource& add, unsigned value) const {
    const Scratch scratch(512, Device::cuda(device), {.stream = stream});
    CHECK(reinterpret_cast<std::uintptr_t>(scratch.data()) % 256 == 0);
    run(add, {}, {.out = scratch.data(), .value = value});
    run(add, {}, {.out = buffer.data(), .in = scratch.data(), .value = 1});
  }

  int device;
  DeviceScope scope;
  DeviceBuffer buffer;
  void* stream = nullptr;
};

void skip_without_hopper() {
  if (!gpu_properties(device_or_skip()).hopper) throw Skip("needs the Hopper path");
}

}  // namespace

// First, so that the scratch pool too is made during the capture.
TEST(a_first_use_can_be_captured_and_replayed) {
  const Lane lane;
  const KernelSource add = probe_kernel("captured_add", add_body);
  const Event earlier(0, nullptr);
  constexpr int global_mode = 0;
  call("cuStreamBeginCapture_v2", lane.stream, global_mode);
  lane.add_through_scratch(add, 4);
  CHECK(Kernel::load(0, add).resident_clusters({}) > 0);
  earlier.done();
  void* graph = nullptr;
  call("cuStreamEndCapture", lane.stream, &graph);
  CHECK(lane.result(128) == Words(128, 0));

  void* replay = nullptr;
  call("cuGraphInstantiateWithFlags", &replay, graph, 0ULL);
  for (int round = 0; round < 2; ++round) {
    lane.run(add, {}, {.out = lane.buffer.data(), .value = 0});
    call("cuGraphLaunch", replay, lane.stream);
    CHECK(lane.result(128) == Words(128, 5));
  }
}

TEST(every_card_runs_a_kernel_and_the_context_is_restored) {
  for (int device = device_or_skip(); device < device_count(); ++device) {
    const GpuInfo gpu = cuda_info().devices.at(device);
    CHECK(!gpu.name.empty() && gpu.memory_bytes > gpu.l2_bytes && gpu.l2_bytes > 0);
    if (gpu.code_path == "unsupported") continue;
    const Lane lane(device);
    lane.run(probe_kernel("add", add_body), {.blocks = 4}, {.out = lane.buffer.data(), .value = 9});
    CHECK(lane.result(512) == Words(512, 9));
  }
  void* current = &current;
  call("cuCtxGetCurrent", &current);
  CHECK(current == nullptr);
}

TEST(a_block_gets_all_the_shared_memory_and_no_more) {
  const Lane lane;
  const KernelSource source = probe_kernel("use_shared", shared_body);
  const unsigned most = gpu_properties(0).shared_bytes - 1024;
  const Probe probe = {.out = lane.buffer.data(), .value = most / 4 - 1};
  check_contains(thrown_message<DeviceError>(
                     [&] { lane.run(source, {.threads = 1, .shared_bytes = most + 4}, probe); }),
                 "launching kernel use_shared");
  lane.run(source, {.threads = 1, .shared_bytes = most}, probe);
  CHECK(lane.result(1) == Words{7});
}

TEST(clusters_launch_and_wait_for_the_prior_grid) {
  skip_without_hopper();
  const Lane lane;
  const Kernel kernel = Kernel::load(0, probe_kernel("clustered", cluster_body));
  const LaunchShape shape = {4, 32, 2, 200 << 10, true};
  const int resident = kernel.resident_clusters(shape);
  CHECK(resident > 0 && resident <= gpu_properties(0).multiprocessors / 2);

  const DeviceBuffer prior(4, 0, lane.stream);
  lane.run(probe_kernel("slow", slow_body), {.threads = 1}, {.out = prior.data(), .value = 100});
  const Probe probe = {.out = lane.buffer.data(), .in = prior.data()};
  kernel.launch(shape, lane.stream, &probe);
  CHECK(lane.result(4) == Words{120, 121, 120, 121});
}

TEST(a_box_lands_swizzled_and_padded_with_zeros) {
  skip_without_hopper();
  const Lane lane;
  Words values(6 * 32);
  std::iota(values.begin(), values.end(), 1);
  // The array ends where its allocation does.
  const DeviceBuffer allocation(2 << 20, 0, lane.stream);
  void* const array = static_cast<char*>(allocation.data()) + (2 << 20) - 4 * values.size();
  call("cuMemcpyHtoDAsync_v2", array, values.data(), 4 * values.size(), lane.stream);

  Words expected(256, 0);
  for (unsigned i = 0; i < values.size(); ++i) expected[i ^ (i / 32 * 4)] = values[i];
  for (const int bytes : {2, 4}) {
    const unsigned row = 128 / bytes;
    const ptx::TensorMap map =
        encode_tensor_map({array, bytes, {row, 6, 1}, {128, 768}, {row, 8, 1}});
    lane.run(probe_kernel("load_box", tma_body), {.threads = 1}, {map, lane.buffer.data()});
    CHECK(lane.result(256) == expected);
  }
}

TEST(an_event_orders_two_streams) {
  const Lane producer;
  const Lane consumer;
  const KernelSource add = probe_kernel("add", add_body);
  Kernel::load(0, add);  // Loading may wait for the device, and so hide a missing wait.
  producer.run(probe_kernel("slow", slow_body), {.threads = 1},
               {.out = producer.buffer.data(), .value = 3});
  const Event event(0, producer.stream);
  CHECK(!event.done());
  event.make_wait(consumer.stream);
  consumer.run(add, {.threads = 1}, {.out = consumer.buffer.data(), .in = producer.buffer.data()});
  CHECK(consumer.result(1) == Words{3} && event.done());
}

TEST(a_buffer_outlives_the_work_of_any_stream) {
  const Lane lane;
  std::optional<Event> written;
  {
    const DeviceBuffer buffer(4, 0, nullptr);
    lane.run(probe_kernel("slow", slow_body), {.threads = 1}, {.out = buffer.data()});
    written.emplace(0, lane.stream);
  }
  CHECK(written->done());
}

TEST(running_out_of_memory_is_an_error_and_the_next_call_works) {
  const Lane lane;
  const std::size_t too_much = 2 * cuda_info().devices.at(0).memory_bytes;
  check_contains(thrown_message<DeviceError>([&] { DeviceBuffer(too_much, 0, lane.stream); }),
                 "out of memory");
  check_contains(thrown_message<DeviceError>(
                     [&] { Scratch(too_much, Device::cuda(), {.stream = lane.stream}); }),
                 "bytes of scratch memory failed");
  lane.add_through_scratch(probe_kernel("add", add_body), 1);
  CHECK(lane.result(128) == Words(128, 2));
}

TEST(threads_load_and_launch_on_their_own_streams) {
  device_or_skip();
  std::array<std::future<Words>, 8> results;
  for (unsigned i = 0; i < results.size(); ++i) {
    results[i] = std::async(std::launch::async, [i] {
      const Lane lane;
      const KernelSource add = probe_kernel("add" + std::to_string(i % 3), add_body);
      for (int round = 0; round < 200; ++round) lane.add_through_scratch(add, i);
      return lane.result(128);
    });
  }
  for (unsigned i = 0; i < results.size(); ++i) CHECK(results[i].get() == Words(128, i + 1));
}

TEST(a_forked_child_is_refused_and_the_parent_carries_on) {
  const Lane lane;
  const KernelSource add = probe_kernel("add", add_body);
  lane.add_through_scratch(add, 1);
  check_contains(
      in_child([&] { return thrown_message<DeviceError>([&] { Kernel::load(0, add); }); }),
      "forked");
  lane.add_through_scratch(add, 2);
  CHECK(lane.result(128) == Words(128, 3));
}
