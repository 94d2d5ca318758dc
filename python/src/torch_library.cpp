#include "torch_library.h"

#include "convert.h"
#include "dlpack.h"

namespace wootz::python {
namespace {

using namespace nb::literals;

// Whatever is unusual goes to the adapter, which handles it or says why it cannot.
class TorchLibrary final : public Library {
 public:
  TorchLibrary(nb::handle adapter, const dlpack::ExchangeApi& api) : Library(adapter), api_(api) {
    for (const DType dtype : all_dtypes) {
      dtypes_[static_cast<int>(dtype)] = torch_.attr(to_string(dtype));
    }
  }

  Exported export_array(nb::handle array, Name name, std::optional<Stream> stream) const override {
    if (!nb::cast<bool>(array.attr("is_neg")())) {  // DLPack would drop a lazy negation.
      const std::optional<View> view = dlpack::borrow(api_, array);
      if (view && !may_be_functionalised(*view)) return {*view, {}};
    }
    return Library::export_array(array, name, stream);
  }

  Stream current_stream(int gpu) const override {
    return reinterpret_cast<Stream>(dlpack::current_stream(api_, gpu));
  }

  nb::object empty(nb::handle like, const Dims& shape, DType dtype, Device device,
                   std::optional<Stream> stream) const override {
    if (shape.empty() || (stream && *stream != current_stream(device.index))) {
      return Library::empty(like, shape, dtype, device, stream);
    }
    // PyTorch is slow to parse a keyword, and slower still to parse a shape as one tuple.
    const nb::tuple extents = to_tuple(shape);
    const nb::object& type = dtypes_[static_cast<int>(dtype)];
    if (type.is(like.attr("dtype"))) return like.attr("new_empty")(*extents);
    return like.attr("new_empty")(*extents, "dtype"_a = type);
  }

  nb::object publish(nb::handle result, nb::handle /*like*/, Stream /*stream*/) const override {
    return nb::borrow(result);
  }

  bool needs_gradient(nb::handle array, Name name) const override {
    if (nb::cast<int>(forward_mode_.attr("_current_level")) >= 0) {
      return Library::needs_gradient(array, name);
    }
    return nb::cast<bool>(array.attr("requires_grad")) &&
           nb::cast<bool>(torch_.attr("is_grad_enabled")());
  }

 private:
  // Inside torch.func.functionalize an address is only an offset from null. Asking PyTorch is
  // slow, so it is not asked about addresses past any offset.
  bool may_be_functionalised(const View& view) const {
    constexpr std::uintptr_t terabyte = std::uintptr_t{1} << 40;
    return reinterpret_cast<std::uintptr_t>(view.data) < terabyte &&
           nb::cast<bool>(inside_transform_());
  }

  const dlpack::ExchangeApi& api_;
  nb::module_ torch_ = nb::module_::import_("torch");
  nb::module_ forward_mode_ = nb::module_::import_("torch.autograd.forward_ad");
  nb::object inside_transform_ = torch_.attr("_C").attr("_are_functorch_transforms_active");
  std::array<nb::object, all_dtypes.size()> dtypes_;
};

}  // namespace

std::unique_ptr<Library> torch_library(nb::handle adapter, nb::handle array) {
  if (!adapter.attr("name").equal(nb::str("PyTorch"))) return nullptr;
  const dlpack::ExchangeApi* api = dlpack::exchange_api(array);
  return api != nullptr ? std::make_unique<TorchLibrary>(adapter, *api) : nullptr;
}

}  // namespace wootz::python
