// What XLA calls for each operator of a compiled program. It runs without Python and its lock.

#include <cfenv>

#include "invocation.h"

namespace wootz::python {
namespace {

namespace api = xla::api;

/// XLA's threads flush subnormals, and the threads that they start inherit that. The CPU's kernels
/// must give the bits that they give anywhere else.
class DefaultArithmetic {
 public:
  DefaultArithmetic() {
    std::fegetenv(&before_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultArithmetic() { std::fesetenv(&before_); }
  DefaultArithmetic(const DefaultArithmetic&) = delete;
  DefaultArithmetic& operator=(const DefaultArithmetic&) = delete;

 private:
  std::fenv_t before_{};
};

/// No trait is claimed. In particular XLA must not record a call in a command buffer, whose replay
/// would use scratch memory that has gone back to the allocator.
void answer(const api::MetadataQuery& query) {
  query.answer->version = {};
  query.answer->traits = 0;
}

void run(const api::Frame& frame, Device::Kind kind) {
  std::optional<DefaultArithmetic> arithmetic;
  if (kind == Device::Kind::cpu) arithmetic.emplace();
  const xla::Attribute attributes(frame.attributes);
  const Operator* op = find_operator(xla::expected(attributes["operator"].text()));
  if (op == nullptr) xla::refuse_program();
  xla::Call call(frame, kind);
  Invocation invocation(op->name, attributes["arguments"], call);
  op->binding(invocation);
}

template <Device::Kind Kind>
api::Error* handle(const api::Frame* frame) noexcept {
  const api::Extension* extension = frame->header.extension;
  if (extension != nullptr && extension->type == api::ExtensionType::metadata) {
    answer(*reinterpret_cast<const api::MetadataQuery*>(extension));
    return nullptr;
  }
  const auto failure = [&](api::ErrorCode code, const char* message) {
    api::CreateError request{.message = message, .code = code};
    return frame->functions->create_error(&request);
  };
  try {
    run(*frame, Kind);
    return nullptr;
  } catch (const DeviceError& error) {
    return failure(api::ErrorCode::internal, error.what());
  } catch (const Error& error) {
    return failure(api::ErrorCode::invalid_argument, error.what());
  } catch (const std::bad_alloc&) {
    return failure(api::ErrorCode::resource_exhausted, "there is no memory for Wootz's scratch");
  } catch (const std::exception& error) {
    return failure(api::ErrorCode::internal, error.what());
  }
}

}  // namespace

void bind_xla(nb::module_& module) {
  nb::dict handlers;
  handlers["cpu"] = nb::capsule(reinterpret_cast<void*>(handle<Device::Kind::cpu>));
  handlers["CUDA"] = nb::capsule(reinterpret_cast<void*>(handle<Device::Kind::cuda>));
  module.attr("xla_handlers") = handlers;
}

}  // namespace wootz::python
