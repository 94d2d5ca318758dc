#include "library.h"

#include <nanobind/stl/string.h>

#include <memory>
#include <unordered_map>

#include "convert.h"
#include "dlpack.h"
#include "numpy_library.h"
#include "torch_library.h"
#include "wootz/error.h"

namespace wootz::python {
namespace {

/// By array type, and by adapter. The GIL guards it. It is never destroyed, because that would
/// release Python objects after the interpreter has gone.
auto& known_libraries() {
  static auto* libraries = new std::unordered_map<PyObject*, std::shared_ptr<const Library>>;
  return *libraries;
}

std::shared_ptr<const Library> find_library(nb::handle array, Name name) {
  const nb::object adapter = package_function("wootz._arrays", "library_of")(array, name.text());
  std::shared_ptr<const Library> library = torch_library(adapter, array);
  if (!library) library = numpy_library(adapter);
  if (!library) library = std::make_shared<Library>(adapter);
  return known_libraries().emplace(adapter.ptr(), library).first->second;
}

}  // namespace

const Library& Library::of(nb::handle array, Name name) {
  auto& libraries = known_libraries();
  auto found = libraries.find(array.type().ptr());
  if (found == libraries.end()) {
    found = libraries.emplace(array.type().ptr(), find_library(array, name)).first;
    array.type().inc_ref();  // Else another type could get its address.
  }
  return *found->second;
}

Library::Library(nb::handle adapter)
    : adapter_(nb::borrow(adapter)), has_streams_(nb::cast<bool>(adapter.attr("has_streams"))) {}

Exported Library::export_array(nb::handle array, Name name, std::optional<Stream> stream) const {
  const nb::object exported = adapter_.attr("export")(array, name.text(), stream);
  try {
    const bool is_capsule = nb::isinstance<nb::capsule>(exported);
    return {is_capsule ? dlpack::capsule_view(exported) : described_view(exported), exported};
  } catch (const TypeError& error) {
    throw TypeError(name.text() + " " + error.what());
  } catch (const ValueError& error) {
    throw ValueError(name.text() + " " + error.what());
  }
}

Stream Library::current_stream(int gpu) const {
  return nb::cast<Stream>(adapter_.attr("current_stream")(gpu));
}

nb::object Library::empty(nb::handle like, const Dims& shape, DType dtype, Device device,
                          std::optional<Stream> stream) const {
  return adapter_.attr("empty")(like, to_tuple(shape), to_string(dtype), to_gpu_index(device),
                                stream);
}

nb::object Library::publish(nb::handle result, nb::handle like, Stream stream) const {
  return adapter_.attr("publish")(result, like, stream);
}

bool Library::needs_gradient(nb::handle array, Name name) const {
  return nb::cast<bool>(adapter_.attr("needs_gradient")(array, name.text()));
}

}  // namespace wootz::python
