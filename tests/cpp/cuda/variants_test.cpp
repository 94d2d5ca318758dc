// Compiles the planner's kernels for cards that need not be here, and reads what ptxas reports.

#include <algorithm>
#include <atomic>
#include <future>
#include <iostream>
#include <thread>

#include "check.h"
#include "cuda/covering.h"
#include "cuda/ptxas_report.h"
#include "cuda/runtime/compiler.h"
#include "cuda/runtime/driver.h"
#include "ops/gather_mm.h"
#include "ops/quantized.h"
#include "ops/scaled_mm.h"

using namespace wootz;
using namespace wootz::test;
using namespace wootz::detail::cuda;

namespace {

int nvrtc_version_or_skip() {
  try {
    return open_nvrtc().version;
  } catch (const DeviceError& error) {
    throw Skip(error.what());
  }
}

/// Where several give a trait, the first is compiled.
std::vector<GemmProblem> sample_problems() {
  std::vector<GemmProblem> problems;
  for (const std::string sizes :
       {"4096 4096 4096 ", "4096 16 4096 ", "4096 4096 32 ", "384 1024 4096 "}) {
    for (const char* layout : {"NT", "NN", "TN", "TT"}) {
      for (const char* kind : {" 1 bf16 bias_gelu", " 1 bf16 axpby", " 1 bf16 none", " 1 f16 none",
                               " 1 f32 none", " 1 tf32 none"}) {
        problems.push_back(sample(sizes + layout + kind));
        if (problems.back().c.row_stride == 0) continue;
        // A c that TMA cannot read, with and without aligned pairs.
        for (const int padding : {2, 1}) {
          problems.push_back(sample(sizes + layout + kind));
          problems.back().c.row_stride += padding;
        }
      }
    }
  }
  problems.push_back(sample("4096 4096 32 NN 1 f32 axpby"));
  problems.push_back(sample("4095 4095 4095 NN 1 bf16 none"));
  GemmProblem stepped = sample("4096 4096 4096 NN 1 bf16 none");
  stepped.a.column_stride = stepped.b.column_stride = 2;
  problems.push_back(stepped);
  GemmProblem mixed = sample("4096 4096 4096 NN 1 f32 none");
  mixed.b.dtype = DType::bfloat16;
  problems.push_back(mixed);
  return problems;
}

std::vector<RoutedProblem> routed_problems() {
  std::vector<RoutedProblem> problems;
  const detail::Integers integers{.strides = {1}};
  const auto batch_of = [](const std::string& line) {
    GemmProblem gemm = sample(line);
    gemm.a.batch_strides = gemm.b.batch_strides = {0};
    return gemm;
  };
  for (const char* line : {"1 1024 1024 NT 4096 bf16 none", "1 1024 1024 NT 4096 bf16 bias_gelu",
                           "512 512 512 NN 64 bf16 axpby", "1 1024 1023 NT 4096 bf16 none"}) {
    const detail::Selection experts{integers, {8}, {1 << 20}};
    problems.emplace_back(detail::GatherProblem{batch_of(line), {}, experts, {}});
  }
  problems.emplace_back(
      detail::SegmentedProblem{batch_of("1024 1024 4096 TN 8 bf16 none"), integers, 1});
  return problems;
}

std::vector<detail::MaskedProblem> masked_problems() {
  std::vector<detail::MaskedProblem> problems;
  for (const char* line : {"4096 4096 4096 NT 1 bf16 none", "4096 4096 4096 NT 1 f32 none",
                           "1 4096 4096 NT 1 bf16 none", "32 4096 4096 NN 1 bf16 none"}) {
    for (const int block_size : {64, 32}) {
      for (const DType dtype : {DType::boolean, DType::float32}) {
        const GemmProblem gemm = sample(line);
        problems.push_back(
            {.gemm = gemm, .block_size = block_size, .b_mask = {gemm.b.data, dtype, 128, 1}});
      }
    }
  }
  return problems;
}

std::vector<detail::AttentionProblem> attention_problems() {
  std::vector<detail::AttentionProblem> problems;
  const auto add = [&](Index queries, int depth, int value_depth,
                       DType dtype = DType::bfloat16) -> auto& {
    return problems.emplace_back(plain_attention(queries, depth, value_depth, dtype));
  };
  for (const int depth : {64, 80, 128, 256}) add(2048, depth, depth);
  add(2048, 192, 128, DType::float16);
  for (const int depth : {128, 256}) add(2048, depth, depth, DType::float32);
  add(1, 576, 512);
  void* const anywhere = problems[0].q.data;
  add(2048, 128, 128).mask = {anywhere, DType::boolean, 0, 0, 2048, 1};
  auto& biased = add(2048, 128, 128);
  biased.mask = {anywhere, DType::bfloat16, 0, 0, 2048, 1};
  biased.sinks = {anywhere, DType::float32, 0, 1};
  biased.scores.softcap = 30;
  auto& paged = add(2048, 128, 128);
  paged.lengths = paged.page_table = {anywhere, DType::int32, 1};
  paged.pages = paged.page_size = 16;
  detail::AttentionProblem served = paged;
  served.q_offsets = served.lengths;
  served.k.dtype = served.v.dtype = DType::float8_e4m3fn;
  problems.push_back(served);
  add(1, 576, 512).values_in_keys = true;
  problems.push_back(packed(plain_attention(2048, 128, 128, DType::bfloat16), 5));
  add(2048, 128, 128).dropout.threshold = 1;
  add(1, 128, 128);
  return problems;
}

std::vector<detail::AttentionBackwardProblem> backward_problems() {
  std::vector<detail::AttentionBackwardProblem> problems;
  for (const detail::AttentionProblem& problem : attention_problems()) {
    if (problem.page_table.data == nullptr) problems.push_back(backward_of(problem));
  }
  return problems;
}

std::vector<detail::ConvProblem> conv_problems() {
  std::vector problems{plain_conv({256, 28, 28, 128}, 256, 3),
                       plain_conv({8, 56, 56, 3}, 64, 7),
                       plain_conv({8, 56, 56, 8}, 128, 17),
                       plain_conv({8, 28, 28, 96}, 96, 7, 96),
                       plain_conv({8, 28, 28, 64}, 128, 3, 1, DType::float32),
                       plain_conv({8, 28, 28, 128}, 128, 3, 16)};
  problems.push_back(problems.front());
  problems.back().axes[1].out_stride *= 2;
  return problems;
}

std::vector<detail::ConvBackwardProblem> conv_backward_problems() {
  std::vector problems{trained_conv({512, 56, 56, 128}, 128, 3, 2, 1, false),
                       trained_conv({8, 28, 28, 64}, 64, 3, 2, 1, true),
                       trained_conv({8, 28, 28, 64}, 128, 1, 1, 1, true),
                       trained_conv({8, 28, 28, 96}, 96, 5, 2, 96, true)};
  detail::ConvProblem& tf32 = problems.emplace_back(problems.front()).forward;
  tf32.input.dtype = tf32.weight.dtype = tf32.out.dtype = DType::float32;
  tf32.precision = Precision::tf32;
  return problems;
}

/// An array that is never read, and overlaps none in another slot.
View view(Index slot, DType dtype, const Dims& shape, const Dims& strides = {}) {
  return {reinterpret_cast<void*>(slot << 40), dtype, shape, strides, Device::cuda()};
}

std::vector<detail::ScaledProblem> scaled_problems() {
  std::vector<detail::ScaledProblem> problems;
  constexpr Index size = 1024;
  for (const auto& [experts, scale_columns] : {std::pair<Index, Index>{1, size}, {8, 8}}) {
    ScaledMmOptions options;
    if (experts > 1) options.rhs_indices = view(1, DType::int32, {4 * size});
    const Dims rows{4 * size, 1, size};
    problems.push_back(
        detail::scaled_problem(
            view(2, DType::float8_e4m3fn, rows),
            view(3, DType::float8_e4m3fn, {experts, size, size}, {size * size, 1, size}),
            view(4, DType::float32, {4 * size, 1, 8}),
            view(5, DType::float32, {experts, experts, scale_columns}),
            view(6, DType::bfloat16, rows), options)
            .value());
  }
  problems.push_back(
      detail::scaled_problem(view(2, DType::float8_e4m3fn, {100, 2 * size}),
                             view(3, DType::float8_e4m3fn, {2 * size, size}, {1, 2 * size}),
                             view(4, DType::float32, {100, 1}), view(5, DType::float32, {1, size}),
                             view(6, DType::bfloat16, {100, size}), {})
          .value());
  return problems;
}

std::vector<detail::QuantizedProblem> quantized_problems() {
  using enum QuantizationMode;
  std::vector<detail::QuantizedProblem> problems;
  const auto add = [&](Index tokens, Index experts, DType dtype, QuantizationMode mode, int bits,
                       int group, bool transpose = true) {
    constexpr Index size = 1024;
    const Dims terms{experts, size, size / group};
    ConstQuantizedView weights{view(1, DType::uint32, {experts, size, size * bits / 32}),
                               view(2, mode == affine ? dtype : DType::uint8, terms)};
    if (mode == affine) weights.biases = view(3, dtype, terms);
    GatherQmmOptions options{.transpose = transpose, .quantization = {group, bits, mode}};
    if (experts > 1) options.rhs_indices = view(4, DType::int32, {tokens});
    const Dims rows{tokens, 1, size};
    problems.push_back(
        detail::quantized_problem(view(5, dtype, rows), weights, view(6, dtype, rows), options)
            .value());
  };
  add(4096, 8, DType::bfloat16, mxfp4, 4, 32);
  add(256, 1, DType::bfloat16, affine, 4, 64);
  add(16, 1, DType::float16, affine, 4, 64, false);
  add(16, 1, DType::float16, affine, 3, 128);
  add(4, 1, DType::bfloat16, mxfp8, 8, 32);
  add(16, 1, DType::float32, nvfp4, 4, 16);
  return problems;
}

std::vector<detail::GatedProductsProblem> gated_problems() {
  constexpr Index size = 1024;
  constexpr DType half = DType::bfloat16;
  const ConstView ids = view(1, DType::int32, {4 * size});
  const ConstView rows = view(2, half, {4 * size, 1, size});
  const auto product = [&](Index n, bool along_k) {
    const Dims strides = along_k ? Dims{n * size, 1, size} : Dims{n * size, n, 1};
    return detail::routed_rows(rows, view(3, half, {8, size, n}, strides), ids, rows,
                               Precision::float32);
  };
  const detail::Matrices some = product(size, true).gemm.out;
  return {{product(2 * size, true), product(size, true)},
          {product(2 * size, true), product(size, true), {}, {}, some},
          {product(2 * size, false), product(size, false), {GateLayout::interleaved}, some, some},
          {product(2 * size, false),
           product(size, false),
           {.activation = Activation::gelu},
           some,
           some}};
}

std::vector<std::string> faults_of(const std::string& source, const std::string& architecture) {
  try {
    return faults_in(compile(source, architecture).log);
  } catch (const DeviceError& error) {
    return {error.what()};
  }
}

std::vector<KernelVariant> covering_kernels(const GpuProperties& gpu, Coverage coverage) {
  std::vector<KernelVariant> variants;
  const auto add = [&](const auto&... problems) {
    (std::ranges::copy(covering_subset(kernel_variants(problems, gpu, coverage)),
                       std::back_inserter(variants)),
     ...);
  };
  add(sample_problems(), routed_problems(), masked_problems(), attention_problems(),
      backward_problems(), conv_problems(), conv_backward_problems(), quantized_problems(),
      scaled_problems(), gated_problems());
  return variants;
}

void check_kernels(const GpuProperties& gpu, const std::vector<KernelVariant>& variants) {
  CHECK(!variants.empty());
  std::vector<std::vector<std::string>> faults(variants.size());
  std::atomic<std::size_t> next = 0;
  std::vector<std::future<void>> workers(std::max(1U, std::thread::hardware_concurrency()));
  for (auto& worker : workers) {
    worker = std::async(std::launch::async, [&] {
      for (std::size_t i = next++; i < variants.size(); i = next++) {
        faults[i] = faults_of(variants[i].source, gpu.architecture());
      }
    });
  }
  for (auto& worker : workers) worker.get();

  std::cout << "Compiled " << variants.size() << " kernels for " << gpu.architecture() << '\n';
  std::string report;
  for (std::size_t i = 0; i < variants.size(); ++i) {
    if (!faults[i].empty()) report += "\n" + variants[i].origin;
    for (const std::string& fault : faults[i]) report += "\n    " + fault;
  }
  if (!report.empty()) fail("some kernels are slow or broken:" + report);
}

bool has_fault(const std::string& source, const std::string& words) {
  const std::vector<std::string> faults = faults_in(compile(source, "sm_90a").log);
  return std::ranges::any_of(faults, [&](const auto& fault) { return contains(fault, words); });
}

}  // namespace

TEST(the_detector_sees_spills) {
  nvrtc_version_or_skip();
  const auto with_bounds = [](const std::string& bounds) {
    return "__global__ void __launch_bounds__(" + bounds + R"() reverse(volatile float* data) {
      float values[96];
      #pragma unroll
      for (int i = 0; i < 96; ++i) values[i] = data[i];
      #pragma unroll
      for (int i = 0; i < 96; ++i) data[i] = values[95 - i];
    })";
  };
  CHECK(has_fault(with_bounds("1024, 2"), "spill"));
  CHECK(!has_fault(with_bounds("128, 1"), ""));
  CHECK(!faults_in("").empty());
}

TEST(the_detector_sees_serialised_wgmma) {
  nvrtc_version_or_skip();
  const auto with_wait = [](const std::string& pending) {
    return R"(#include "wootz/tile/warpgroup_mma.cuh"
    using namespace wootz::tile;
    using Tile = OperandTile<wootz::bfloat16, 64, Major::k>;
    __global__ void multiply(float* out, int steps) {
      const Tile& tile = dynamic_shared<Tile>();
      const WarpgroupMMA<Tile, Tile, 1> product(0);
      MMATile<float, 16, 64> accumulators;
      accumulators.fill(0.0F);
      for (int step = 0; step < steps; ++step) {
        product.multiply(accumulators, tile, tile, true);
        product.wait<)" +
           pending + R"(>(accumulators);
        accumulators.transform([](float x, int, int) { return x * x; });
      }
      product.wait<0>(accumulators);
      out[threadIdx.x] = accumulators.pairs[0][0].x;
    })";
  };
  CHECK(has_fault(with_wait("1"), "wgmma"));
  CHECK(!has_fault(with_wait("0"), ""));
}

TEST(the_detector_sees_an_ignored_setmaxnreg) {
  nvrtc_version_or_skip();
  const auto with_attribute = [](const std::string& attribute) {
    return "#include \"wootz/ptx/grid.cuh\"\n__global__ void " + attribute + R"( share(int* out) {
      if (threadIdx.x < 128) {
        wootz::ptx::shrink_registers<40>();
      } else {
        wootz::ptx::grow_registers<232>();
        out[threadIdx.x] = 1;
      }
    })";
  };
  CHECK(has_fault(with_attribute(""), "setmaxnreg"));
  CHECK(!has_fault(with_attribute("__launch_bounds__(384, 1)"), ""));
}

TEST(a_wrong_part_gets_a_short_message_that_names_its_concept) {
  nvrtc_version_or_skip();
  const GemmProblem problem = sample("4096 4096 4096 NT 1 bf16 none");
  for (const GpuProperties& gpu : {h100, a100}) {
    const std::string source = kernel_sources(problem, fastest_plan(problem, gpu), gpu).back().text;
    const char* loader = gpu.hopper ? "HopperLoader" : "PortableLoader";
    for (const auto& [part, name] : {std::pair{"Scheduler", "TileScheduler"},
                                     {"LoaderA", loader},
                                     {"KStep", "MultiplyingStep"},
                                     {"Epilogue", "TileEpilogue"}}) {
      std::string wrong = source;
      const std::size_t at = wrong.find(" = ", wrong.find(join("using ", part))) + 3;
      wrong.replace(at, wrong.find(';', at) - at, "Tile");
      const std::string message =
          thrown_message<DeviceError>([&] { compile(wrong, gpu.architecture()); });
      if (!contains(message, name) || std::ranges::count(message, '\n') > 40) fail(message);
    }
  }
}

// A new tile or addend that no sample reaches would else never be compiled.
TEST(the_samples_reach_all_that_random_problems_do) {
  nvrtc_version_or_skip();
  Random random(1);
  std::vector<GemmProblem> problems(300);
  for (GemmProblem& problem : problems) problem = random_problem(random);
  for (const GpuProperties& gpu : {h100, a100}) {
    const Traits sampled = traits_of(kernel_variants(sample_problems(), gpu, Coverage::each));
    for (const std::string& trait : traits_of(kernel_variants(problems, gpu, Coverage::each))) {
      if (!sampled.contains(trait)) fail("no sample has " + trait + " on " + gpu.architecture());
    }
  }
}

// Each kernel asserts, as it compiles, that it needs no more than its plan says.
TEST(portable_plans_fit_the_shared_memory_of_consumer_cards) {
  nvrtc_version_or_skip();
  for (const GpuProperties& gpu : {h100, a100, rtx_4090, rtx_5090}) {
    for (const GemmProblem& problem : sample_problems()) {
      for_each_candidate(problem, gpu, [](const MatmulPlan& plan, const GemmSetup& setup) {
        CHECK(plan.loop == Loop::hopper || setup.block.declared_bytes <= consumer_shared_bytes);
      });
    }
  }
}

TEST(kernels_are_sound_on_sm_90a) {
  nvrtc_version_or_skip();
  check_kernels(h100, covering_kernels(h100, Coverage::pairs));
}

// Many installs of PyTorch bring one, and its assembler serialises wgmma more readily.
TEST(hopper_loops_are_sound_with_an_older_nvrtc) {
  if (nvrtc_version_or_skip() >= cuda_version(12, 9)) throw Skip("it is for NVRTC 12.8 and older");
  auto variants = covering_kernels(h100, Coverage::each);
  std::erase_if(variants, [](const auto& variant) { return !contains(variant.source, "Hopper"); });
  check_kernels(h100, variants);
}

// Its front end refuses some C++ that newer ones take.
TEST(the_portable_loop_compiles_with_an_older_nvrtc) {
  if (nvrtc_version_or_skip() >= cuda_version(12, 9)) throw Skip("it is for NVRTC 12.8 and older");
  for (const char* line : {"4096 4096 4096 NT 1 bf16 none", "4096 4096 4096 NT 1 f32 none"}) {
    const GemmProblem problem = sample(line);
    for (const KernelSource& kernel : kernel_sources(problem, fastest_plan(problem, a100), a100))
      CHECK(faults_of(kernel.text, a100.architecture()).empty());
  }
}

TEST(kernels_are_sound_on_sm_80) {
  nvrtc_version_or_skip();
  check_kernels(a100, covering_kernels(a100, Coverage::pairs));
}

TEST(kernels_are_sound_on_sm_89) {
  nvrtc_version_or_skip();
  check_kernels(rtx_4090, covering_kernels(rtx_4090, Coverage::sample));
}

TEST(kernels_are_sound_on_sm_120) {
  if (nvrtc_version_or_skip() < cuda_version(12, 8)) throw Skip("sm_120 needs NVRTC 12.8");
  check_kernels(rtx_5090, covering_kernels(rtx_5090, Coverage::sample));
}
