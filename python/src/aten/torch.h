#pragma once

#include <array>
#include <optional>

#include "convert.h"
#include "dlpack.h"

namespace wootz::python::aten {

/// What the kernels need of PyTorch. It is reached through Python, so nothing links to libtorch.
class Torch {
 public:
  /// The first call throws if this version of PyTorch lacks a part.
  static const Torch& get();

  bool is_tensor(nb::handle value) const {
    return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(tensor_type_.ptr())) !=
           0;
  }
  bool has_names(nb::handle tensor) const;

  /// Empty for a type or a rank that a view cannot describe.
  std::optional<View> borrow(nb::handle tensor) const;

  nb::handle dtype(DType dtype) const { return dtypes_[static_cast<int>(dtype)]; }
  nb::object empty(const Dims& shape, const Dims& strides, DType dtype, Device device) const;
  void* current_stream(int gpu) const;

  /// A number that changes with each setting by which PyTorch chooses a library for a convolution.
  std::int64_t convolution_settings() const;

  bool is_deterministic() const { return nb::cast<bool>(deterministic_algorithms_()); }

  nb::module_ module = nb::module_::import_("torch");
  nb::object internals = module.attr("_C");
  nb::object empty_like = module.attr("empty_like");
  nb::object get_num_threads = module.attr("get_num_threads");
  nb::object fp32_precision = internals.attr("_get_fp32_precision_getter");
  nb::object cudnn_enabled = internals.attr("_get_cudnn_enabled");

 private:
  Torch();

  nb::object tensor_type_ = module.attr("Tensor");
  nb::object has_names_ = nb::getattr(tensor_type_, "has_names", nb::none());
  // What compiled graphs allocate with: it skips the parser and the dispatcher.
  nb::object empty_on_cpu_ = internals.attr("_dynamo").attr("guards").attr("_empty_strided_cpu");
  nb::object empty_on_gpu_ = internals.attr("_dynamo").attr("guards").attr("_empty_strided_cuda");
  nb::object enter_gpu_ = nb::getattr(internals, "_cuda_exchangeDevice", nb::none());
  nb::object leave_gpu_ = nb::getattr(internals, "_cuda_maybeExchangeDevice", nb::none());
  nb::object deterministic_algorithms_ = internals.attr("_get_deterministic_algorithms");
  std::array<nb::object, 4> convolution_flags_{cudnn_enabled, internals.attr("_get_mkldnn_enabled"),
                                               internals.attr("_get_cudnn_deterministic"),
                                               deterministic_algorithms_};
  const dlpack::ExchangeApi* api_ = dlpack::exchange_api(tensor_type_());
  std::array<nb::object, all_dtypes.size()> dtypes_;
};

}  // namespace wootz::python::aten
