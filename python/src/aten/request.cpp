#include "aten/request.h"

#include <nanobind/stl/string_view.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "cpu/threads.h"
#include "cuda/runtime/gpu.h"
#include "invariance.h"
#include "ops/invariance.h"
#include "wootz/info.h"

namespace wootz::python::aten {
namespace {

constexpr Reason odd_type = "a type other than float32, float16 and bfloat16";

nb::handle unless_none(PyObject* value) { return value == Py_None ? nullptr : value; }

Processor this_cpu() {
  const std::string isa = cpu_info().isa;
  if (isa == "amx") return Processor::amx;
  if (isa == "avx512_bf16") return Processor::avx512_bf16;
  if (isa == "avx512") return Processor::avx512;
  return isa == "avx2" ? Processor::avx2 : Processor::other_cpu;
}

bool is_intel() {
#ifdef __x86_64__
  return __builtin_cpu_is("intel");
#else
  return false;
#endif
}

// GCC 12's __builtin_cpu_supports does not know it.
bool has_amx_float16() {
#ifdef __x86_64__
  static const bool has = [] {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax >> 21 & 1) != 0;
  }();
  return has;
#else
  return false;
#endif
}

}  // namespace

Request::Request(const nb::tuple& positional, nb::handle keywords, Device::Kind device,
                 bool follows_rules)
    : positional_(positional),
      keywords_(keywords),
      device_{device},
      // The rules go by a call's size, and PyTorch's kernels give other bits.
      follows_rules_(follows_rules &&
                     !detail::is_batch_invariant({.batch_invariant = thread_is_batch_invariant})) {}

nb::handle Request::argument(std::size_t position) const {
  if (position + 1 >= positional_.size()) return {};
  return unless_none(PyTuple_GetItem(positional_.ptr(), static_cast<Py_ssize_t>(position + 1)));
}

nb::handle Request::keyword(const char* name) const {
  if (!keywords_ || PyDict_Size(keywords_.ptr()) == 0) return {};
  return unless_none(PyDict_GetItemString(keywords_.ptr(), name));
}

float Request::number(nb::handle value, float otherwise) {
  double number = otherwise;
  const bool is_real = !value || nb::try_cast(value, number);
  require(is_real && std::abs(number) <= std::numeric_limits<float>::max(), odd_arguments);
  return static_cast<float>(number);
}

View Request::view(nb::handle tensor) {
  if (!require(tensor && torch_.is_tensor(tensor), odd_arguments)) return {};
  const std::optional<View> view = torch_.borrow(tensor);
  if (!require(view.has_value(), odd_type) ||
      !require(element_count(view->shape) > 0, "an empty tensor") ||
      !require(view->data != nullptr && !torch_.has_names(tensor), odd_arguments)) {
    return {};
  }
  if (view->device.kind == device_.kind) device_ = view->device;
  return *view;
}

View Request::floats(nb::handle tensor) {
  const View result = view(tensor);
  require(detail::is_operand(result.dtype), odd_type);
  return result;
}

View Request::aligned_floats(nb::handle tensor) {
  const View given = floats(tensor);
  return is_aligned(given) ? given : floats(held_.emplace_back(tensor.attr("clone")()));
}

View Request::readable_gradient(nb::handle tensor) {
  const View given = floats(tensor);
  const int rank = given.shape.size();
  if (rank == 0 || (given.strides[rank - 1] == 1 && std::ranges::count(given.strides, 0) == 0)) {
    return given;
  }
  return floats(held_.emplace_back(tensor.attr("contiguous")()));
}

bool Request::require(bool condition, Reason otherwise) {
  if (reason_ == nullptr && !condition) reason_ = otherwise;
  return reason_ == nullptr;
}

Setting Request::setting(DType dtype, const char* family) {
  int threads = 0;
  if (!on_gpu()) {
    // PyTorch may have an OpenMP runtime of its own.
    threads = nb::cast<int>(torch_.get_num_threads());
    if (omp_get_max_threads() != threads) omp_set_num_threads(threads);
    require(!follows_rules_ || detail::cpu::thread_count() == threads,
            "slower: a forked process, where Wootz has one thread");
  }
  return {processor(), is_intel(), has_amx_float16(), threads, dtype, precision(dtype, family)};
}

Processor Request::processor() const {
  if (on_gpu()) {
    const bool is_hopper = detail::cuda::gpu_properties(device_.index).hopper;
    return is_hopper ? Processor::hopper : Processor::other_gpu;
  }
  static const Processor cpu = this_cpu();
  return cpu;
}

Precision Request::precision(DType dtype, const char* family) {
  if (dtype != DType::float32) return Precision::float32;
  const nb::object setting = torch_.fp32_precision(on_gpu() ? "cuda" : "mkldnn", family);
  const auto name = nb::cast<std::string_view>(setting);
  if (name == "ieee" || name == "none") return Precision::float32;
  // oneDNN acts on that setting only where the processor has the narrower instructions.
  const bool is_ignored = !on_gpu() && (name == "tf32" || processor() <= Processor::avx512);
  require(is_ignored || (on_gpu() && name == "tf32"), "float32 at a precision that Wootz lacks");
  return on_gpu() ? Precision::tf32 : Precision::float32;
}

nb::object Request::empty(const Dims& shape, const Dims& strides, DType dtype) const {
  return torch_.empty(shape, strides, dtype, device_);
}

Context Request::begin() {
  if (!on_gpu()) return {.batch_invariant = thread_is_batch_invariant};
  return {torch_.current_stream(device_.index), this, thread_is_batch_invariant};
}

// The blocks go back to PyTorch when the request ends, which needs the GIL.
void* Request::allocate(std::size_t bytes, Device /*device*/, void* /*stream*/) {
  const WithGil acquire(thread_);
  held_.push_back(empty({static_cast<std::int64_t>(bytes)}, DType::uint8));
  return torch_.borrow(held_.back())->data;
}

}  // namespace wootz::python::aten
