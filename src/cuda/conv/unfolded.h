#pragma once

#include "cuda/conv/packed.h"
#include "cuda/gemm/setup.h"
#include "wootz/context.h"

namespace wootz::detail::cuda {

/// The distance between the result's pixels, if it is always the same.
std::optional<std::int64_t> pixel_stride(const ConvProblem& problem);

/// The product of the unfolded image, which is never stored, with the filters.
struct UnfoldedProduct {
  /// The arguments must outlive this.
  UnfoldedProduct(const Packed& packed, const ConvPlan& plan, const GpuProperties& gpu);
  UnfoldedProduct(const UnfoldedProduct&) = delete;
  UnfoldedProduct& operator=(const UnfoldedProduct&) = delete;

  void launch(std::span<const Kernel> kernels, const Context& context) const;

  const Packed& packed;
  GemmProblem gemm;
  GemmSetup setup;

 private:
  kernels::ImageOperand image() const;
  kernels::MappedImage mapped_image() const;
  kernels::MappedFilters mapped_filters() const;
};

}  // namespace wootz::detail::cuda
