#pragma once

#include "wootz/activation.h"
#include "wootz/context.h"
#include "wootz/view.h"

namespace wootz {

struct DeviceFunction;

struct MatmulOptions {
  Precision precision = Precision::float32;
  /// On a GPU, gives each result from its `value`, `batch`, `row` and `column`.
  const DeviceFunction* epilogue = nullptr;
};

struct AddmmOptions {
  float alpha = 1.0F;
  float beta = 1.0F;
  Activation activation = Activation::none;
  Precision precision = Precision::float32;
  /// As for matmul, before the activation. It also sees alpha * a @ b as `product`, and `c`.
  const DeviceFunction* epilogue = nullptr;
};

/// out = a @ b, as in NumPy: batch axes broadcast, and 1-D operands are vectors.
/// Sums are held in float32 and rounded once to the type of `out`.
void matmul(const ConstView& a, const ConstView& b, const View& out,
            const MatmulOptions& options = {}, const Context& context = {});

/// out = activation(alpha * a @ b + beta * c). `c` broadcasts to the product's shape, may be
/// `out` itself, and is not read when beta is 0.
void addmm(const ConstView& c, const ConstView& a, const ConstView& b, const View& out,
           const AddmmOptions& options = {}, const Context& context = {});

/// The result's shape. These check the inputs as the operators do, so call them before allocating.
Dims matmul_shape(const ConstView& a, const ConstView& b);
Dims addmm_shape(const ConstView& c, const ConstView& a, const ConstView& b);

/// The type that holds both: float16 with bfloat16 gives float32.
constexpr DType promote(DType x, DType y) { return x == y ? x : DType::float32; }

}  // namespace wootz
