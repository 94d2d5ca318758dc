#pragma once

#include <vector>

#include "gil.h"
#include "library.h"
#include "wootz/context.h"
#include "wootz/error.h"

namespace wootz::python {

/// One call of an operator from Python, and the rules that hold for all of them. A binding names
/// its inputs, then its outputs, and runs the C++ operator on the views that it got for them.
class Call final : private ScratchAllocator {
 public:
  Call(const char* op, nb::handle stream);

  /// The first input decides the library, the device and the stream.
  ConstView input(const char* name, nb::handle array);

  /// `out`, or a new array if that is None. Its type is `dtype` unless the caller chose another.
  View output(const Dims& shape, DType dtype, nb::handle out, nb::handle out_dtype);

  /// Runs `op(context)` without the GIL. Returns the output, or a tuple if there are several.
  template <class Operator>
  nb::object run(const Operator& op) {
    const Context context = begin();
    // A call of several kernels can run out of memory after it has queued some.
    try {
      const WithoutGil release;
      op(context);
    } catch (const DeviceError&) {
      protect_operands();
      throw;
    } catch (const nb::python_error&) {
      protect_operands();
      throw;
    }
    return finish();
  }

 private:
  enum class Role { input, given_output, new_output };

  struct Operand {
    Role role;
    Name name;
    nb::object array;
    const Library* library;
    Exported memory;
  };

  const Operand& first() const { return operands_.front(); }
  Device device() const { return first().memory.view.device; }
  bool on_gpu() const { return device().kind == Device::Kind::cuda; }

  const Operand& add(Role role, const char* name, nb::handle array);
  void track_gradient(const Operand& operand);
  void check_carries_gradients(const Library& library, nb::handle out) const;
  View given_output(nb::handle out, std::optional<DType> dtype);
  nb::object empty(const Dims& shape, DType dtype) const;

  Context begin();
  nb::object finish() const;
  void protect_operands() const;
  std::vector<Stream> other_streams() const;
  void hold_foreign_arrays() const;
  nb::object deliver(const Operand& output) const;

  void* allocate(std::size_t bytes, Device device, void* stream) override;
  void release(void* block, Device device, void* stream) noexcept override;

  const char* op_;
  std::optional<Stream> requested_stream_;
  Stream stream_ = 0;  ///< Where the work goes, once the first input is known.
  std::vector<Operand> operands_;
  nb::dict needing_gradients_;  ///< By name.
  std::vector<nb::object> scratch_;
  PyThreadState* thread_ = PyThreadState_Get();
};

}  // namespace wootz::python
