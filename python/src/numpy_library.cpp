#include "numpy_library.h"

#include "convert.h"

namespace wootz::python {
namespace {

// Whatever is unusual goes to the adapter, which handles it or says why it cannot.
class NumPyLibrary final : public Library {
 public:
  using Library::Library;

  Exported export_array(nb::handle array, Name name, std::optional<Stream> stream) const override {
    if (const std::optional<View> view = ordinary_view(array)) return {*view, {}};
    Exported exported = Library::export_array(array, name, stream);
    learn(exported.view.dtype);
    return exported;
  }

  nb::object empty(nb::handle /*like*/, const Dims& shape, DType dtype, Device /*device*/,
                   std::optional<Stream> /*stream*/) const override {
    return empty_(to_tuple(shape), learn(dtype));
  }

  nb::object publish(nb::handle result, nb::handle /*like*/, Stream /*stream*/) const override {
    return nb::borrow(result);
  }

  bool needs_gradient(nb::handle /*array*/, Name /*name*/) const override { return false; }

 private:
  /// Types are looked up as they are met, because an old ml_dtypes lacks some.
  nb::handle learn(DType dtype) const {
    nb::object& known = dtypes_[static_cast<int>(dtype)];
    if (!known) known = numpy_.attr("dtype")(to_string(dtype));
    return known;
  }

  std::optional<View> ordinary_view(nb::handle array) const {
    if (!array.type().is(ndarray_)) return std::nullopt;
    const nb::object type = nb::getattr(array, dtype_attribute_);
    const auto* const dtype = std::ranges::find_if(
        all_dtypes, [&](DType each) { return type.is(dtypes_[static_cast<int>(each)]); });
    if (dtype == all_dtypes.end()) return std::nullopt;
    // No format is asked for, because NumPy has none for bfloat16.
    Py_buffer buffer;
    if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_STRIDES) != 0) throw nb::python_error();
    const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&buffer, PyBuffer_Release);
    if (buffer.ndim > max_rank) return std::nullopt;
    View view{.data = buffer.buf, .dtype = *dtype};
    for (int axis = 0; axis < buffer.ndim; ++axis) {
      if (buffer.strides[axis] % buffer.itemsize != 0) return std::nullopt;
      view.shape.push_back(buffer.shape[axis]);
      view.strides.push_back(buffer.strides[axis] / buffer.itemsize);
    }
    return view;
  }

  nb::module_ numpy_ = nb::module_::import_("numpy");
  nb::object ndarray_ = numpy_.attr("ndarray");
  nb::object empty_ = numpy_.attr("empty");
  nb::object dtype_attribute_ = nb::steal(PyUnicode_InternFromString("dtype"));
  mutable std::array<nb::object, all_dtypes.size()> dtypes_;
};

}  // namespace

std::unique_ptr<Library> numpy_library(nb::handle adapter) {
  const bool is_numpy = adapter.attr("name").equal(nb::str("NumPy"));
  return is_numpy ? std::make_unique<NumPyLibrary>(adapter) : nullptr;
}

}  // namespace wootz::python
