#pragma once

#include <vector>

#include "cpu/conv_operands.h"
#include "cpu/tiled_product.h"

namespace wootz::detail::cpu {

struct ConvProduct {
  GemmProblem gemm;
  ConvParts parts;

  ConvProduct transposed() const { return {gemm.transposed(), parts.transposed()}; }

  /// Says where the rows and columns of `gemm.out` lie.
  void set_out_axes(const Axes& rows, const Axes& columns);
};

/// One pass, whose threads share the tiles of all the products.
void add_products(Passes& passes, std::vector<ConvProduct> products, const Machine& machine);

}  // namespace wootz::detail::cpu
