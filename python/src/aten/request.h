#pragma once

#include <vector>

#include "aten/rules.h"
#include "aten/torch.h"
#include "gil.h"
#include "wootz/context.h"

namespace wootz::python::aten {

inline constexpr Reason odd_arguments = "unusual or invalid arguments";

/// A weight that is mapped from a file may start at any byte.
inline bool is_aligned(const View& x) {
  return reinterpret_cast<std::uintptr_t>(x.data) % size_of(x.dtype) == 0;
}

/// One call that PyTorch's dispatcher offers. An operator reads the arguments, and either computes
/// the result or declines. Declining throws nothing, since PyTorch's kernel then has to run too.
class Request final : private ScratchAllocator {
 public:
  /// The operator's arguments follow a DispatchKeySet. `keywords` may be null.
  Request(const nb::tuple& positional, nb::handle keywords, Device::Kind device,
          bool follows_rules);

  /// Null if it is None, or at its default value, which the dispatcher leaves out.
  nb::handle argument(std::size_t position) const;
  nb::handle keyword(const char* name) const;
  bool flag(std::size_t position) const { return argument(position).is(Py_True); }
  float number(nb::handle value, float otherwise);

  /// These decline what is empty or unreadable, and then give an empty view.
  View view(nb::handle tensor);
  View floats(nb::handle tensor);
  View aligned_floats(nb::handle tensor);  ///< Of a copy, if need be.
  /// Of a copy if it is broadcast or strided along its rows, as the gradient of a sum is.
  View readable_gradient(nb::handle tensor);

  /// The first reason stays. Each returns whether the call can still be taken.
  bool require(bool condition, Reason otherwise);
  template <class Problem>
  bool require_speed(const Problem& problem) {
    const Reason reason = follows_rules_ ? why_slower(problem) : nullptr;
    return require(reason == nullptr, reason);
  }
  Reason reason() const { return reason_; }

  bool on_gpu() const { return device_.kind == Device::Kind::cuda; }

  /// With the precision that PyTorch allows for operands of this type, in "matmul" or "conv".
  Setting setting(DType dtype, const char* family);

  /// A new tensor on the operands' device.
  nb::object empty(const Dims& shape, const Dims& strides, DType dtype) const;
  nb::object empty(const Dims& shape, DType dtype) const {
    return empty(shape, row_major_strides(shape), dtype);
  }

  /// Runs `op(context)` without the GIL, unless the call is declined. Returns whether it ran.
  template <class Operator>
  bool run(const Operator& op) {
    const Context context = begin();
    if (reason_ != nullptr) return false;
    const WithoutGil release;
    op(context);
    return true;
  }

 private:
  Processor processor() const;
  Precision precision(DType dtype, const char* family);
  Context begin();
  void* allocate(std::size_t bytes, Device device, void* stream) override;
  void release(void* /*block*/, Device /*device*/, void* /*stream*/) noexcept override {}

  const Torch& torch_ = Torch::get();
  const nb::tuple& positional_;
  nb::handle keywords_;
  Device device_;
  bool follows_rules_;
  Reason reason_ = nullptr;
  std::vector<nb::object> held_;  ///< Scratch memory and copies.
  PyThreadState* thread_ = PyThreadState_Get();
};

}  // namespace wootz::python::aten
