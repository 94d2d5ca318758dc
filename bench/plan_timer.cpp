#include "plan_timer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "cuda/runtime/kernel.h"
#include "wootz/ptx/types.h"

namespace wootz::bench {
namespace {

constexpr std::size_t block_bytes = std::size_t{8} << 30;
constexpr std::size_t workspace_bytes = 32 << 20;  // What PyTorch gives cuBLAS on Hopper.
constexpr int rounds = 5;

constexpr const char* visit_source = R"(
#include "wootz/ptx/math.cuh"
using namespace wootz;
struct Params { void* data; const void* expected; int64 bytes; int* result; };

template <class T>
__device__ void randomize(const Params& params, int64 i) {
  uint64 x = (i + 1) * 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  const float radius = sqrtf(-2 * __logf(((x >> 40) + 0.5F) * 0x1p-24F));
  static_cast<T*>(params.data)[i] = ptx::round_to<T>(radius * cospif((x & 0xffffff) * 0x1p-23F));
}

template <class T>
__device__ void compare(const Params& params, int64 i) {
  const float error = fabsf(ptx::to_float(static_cast<T*>(params.data)[i]) -
                            ptx::to_float(static_cast<const T*>(params.expected)[i]));
  if (__float_as_int(error) > *params.result) atomicMax(params.result, __float_as_int(error));
}

extern "C" __global__ void visit(Params params) {
  for (int64 i = blockIdx.x * 256 + threadIdx.x; i < params.bytes / sizeof(TYPE); i += gridDim.x * 256) {
    ACTION<TYPE>(params, i);
  }
})";

void check(cudaError_t status) {
  if (status != cudaSuccess) throw DeviceError(cudaGetErrorString(status));
}

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw DeviceError(cublasGetStatusString(status));
}

char* new_block() {
  void* block = nullptr;
  check(cudaMalloc(&block, block_bytes + workspace_bytes));
  return static_cast<char*>(block);
}

}  // namespace

PlanTimer::PlanTimer() : arrays_(new_block()), expected_(new_block()), scratch_(new_block()) {
  check(cudaStreamCreate(&stream_));
  check(cudaEventCreate(&start_));
  check(cudaEventCreate(&stop_));
  check(cublasCreate(&cublas_));
  check(cublasSetStream(cublas_, stream_));
  check(cublasSetWorkspace(cublas_, scratch_ + block_bytes, workspace_bytes));
}

PlanTimer::Contender PlanTimer::cublas(const SampleProblem& sample) const {
  return [this, &sample](const detail::GemmProblem& problem, const Context& /*context*/) {
    const cudaDataType type = sample.type == "bf16"  ? CUDA_R_16BF
                              : sample.type == "f16" ? CUDA_R_16F
                                                     : CUDA_R_32F;
    const bool a_transposed = sample.layout[0] == 'T';
    const bool b_transposed = sample.layout[1] == 'T';
    const auto [m, n, k] = std::array{sample.m, sample.n, sample.k};
    const float one = 1;
    const float zero = 0;
    // It thinks in columns, so it gets the transposed problem.
    check(cublasGemmStridedBatchedEx_64(
        cublas_, b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N, a_transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
        n, m, k, &one, problem.b.data, type, b_transposed ? k : n, n * k, problem.a.data, type,
        a_transposed ? m : k, sample.shares_a ? 0 : m * k, &zero, problem.out.data, type, n, m * n,
        sample.batch, sample.type == "tf32" ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
        CUBLAS_GEMM_DEFAULT));
  };
}

std::vector<PlanTimer::Result> PlanTimer::measure(const SampleProblem& sample,
                                                  const std::vector<Contender>& contenders) {
  const SampleProblem::Offsets offsets = sample.offsets();
  const std::int64_t out_bytes = sample.batch * sample.m * sample.n * size_of(sample.dtype());
  const std::int64_t l2_bytes = detail::cuda::gpu_properties(0).l2_bytes;
  // Inputs that cannot outgrow the cache need few sets.
  const std::int64_t sets = offsets.out < l2_bytes / 256
                                ? 16
                                : 1 + std::min<std::int64_t>(2 * l2_bytes / offsets.out, 127);
  if (sets * offsets.out + out_bytes > static_cast<std::int64_t>(block_bytes))
    throw ValueError(sample.line + " is too large");
  visit("randomize", sample.dtype(), arrays_, sets * offsets.out);

  // An allocator gives every call the same memory for its result.
  char* out = arrays_ + sets * offsets.out;
  const auto call = [&](const Contender& contender, std::int64_t index) {
    detail::GemmProblem problem = sample.at(arrays_ + index % sets * offsets.out);
    problem.out.data = out;
    contender(problem, {stream_, this});
  };

  std::vector<Result> results;
  for (const Contender& contender : contenders) {
    check(cudaMemsetAsync(out, 0xff, out_bytes, stream_));
    call(contender, 0);
    if (results.empty())
      check(cudaMemcpyAsync(expected_, out, out_bytes, cudaMemcpyDeviceToDevice, stream_));
    const float error =
        visit("compare", sample.dtype(), out, out_bytes) / std::sqrt(static_cast<float>(sample.k));
    const auto one_call = [&] { call(contender, 1); };
    const double first = microseconds(one_call);
    results.push_back({first < 100 ? std::min(first, microseconds(one_call)) : first, error});
  }

  const double best = std::ranges::min(results, {}, &Result::microseconds).microseconds;
  const auto calls = std::min(std::max(sets, static_cast<std::int64_t>(400 / best)),
                              static_cast<std::int64_t>(3000 / best) + 2);
  std::vector<std::pair<Result*, cudaGraphExec_t>> graphs;
  for (std::size_t i = 0; i < contenders.size(); ++i) {
    // One call has told enough, even if the host took long to make it.
    if (results[i].microseconds > 2 * best + (i + 1 < contenders.size() ? 15 : 500)) continue;
    cudaGraph_t graph = nullptr;
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed));
    for (std::int64_t index = 0; index < calls; ++index) call(contenders[i], index);
    check(cudaStreamEndCapture(stream_, &graph));
    check(cudaGraphInstantiate(&graphs.emplace_back(&results[i], nullptr).second, graph));
    check(cudaGraphUpload(graphs.back().second, stream_));
    check(cudaGraphDestroy(graph));
  }
  std::vector<std::vector<double>> times(graphs.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t turn = 0; turn < graphs.size(); ++turn) {
      const std::size_t i = round % 2 == 0 ? turn : graphs.size() - 1 - turn;
      times[i].push_back(microseconds([&] { check(cudaGraphLaunch(graphs[i].second, stream_)); }));
    }
  }
  for (std::size_t i = 0; i < graphs.size(); ++i) {
    std::ranges::sort(times[i]);
    graphs[i].first->microseconds = times[i][rounds / 2] / static_cast<double>(calls);
    check(cudaGraphExecDestroy(graphs[i].second));
  }
  return results;
}

void* PlanTimer::allocate(std::size_t bytes, Device /*device*/, void* /*stream*/) {
  if (scratch_used_ + bytes > block_bytes)
    throw DeviceError("a plan needs too much scratch memory");
  ++scratch_blocks_;
  return scratch_ + std::exchange(scratch_used_, scratch_used_ + round_up(bytes, 512));
}

void PlanTimer::release(void* /*block*/, Device /*device*/, void* /*stream*/) noexcept {
  if (--scratch_blocks_ == 0) scratch_used_ = 0;
}

float PlanTimer::visit(const char* action, DType dtype, void* data, std::int64_t bytes) {
  const std::string text = std::string("#define ACTION ") + action + "\n#define TYPE " +
                           (dtype == DType::float32 ? "float" : to_string(dtype)) + visit_source;
  const struct {
    void* data;
    const void* expected;
    std::int64_t bytes;
    void* result;
  } params{data, expected_, bytes, expected_ + block_bytes};
  check(cudaMemsetAsync(params.result, 0, 4, stream_));
  detail::cuda::Kernel::load(0, {"visit", text})
      .launch({.blocks = 2048, .threads = 256}, stream_, &params);
  float result = 0;
  check(cudaMemcpy(&result, params.result, 4, cudaMemcpyDeviceToHost));
  return result;
}

double PlanTimer::microseconds(const std::function<void()>& work) {
  check(cudaEventRecord(start_, stream_));
  work();
  check(cudaEventRecord(stop_, stream_));
  check(cudaEventSynchronize(stop_));
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start_, stop_));
  return 1e3 * milliseconds;
}

}  // namespace wootz::bench
