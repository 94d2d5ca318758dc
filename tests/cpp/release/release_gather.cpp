// From docs/gather.md of release 7eb016a. It must keep working, so never edit it.

#include <vector>

#include "wootz/wootz.h"

int main() {
  const std::vector<float> x{1, 2}, weights{10, 20, 30};  // Two tokens, three 1 x 1 experts.
  const std::vector<std::int32_t> ids{2, 0};
  const wootz::ConstView a{.data = x.data(), .shape = {2, 1, 1}};
  const wootz::ConstView b{.data = weights.data(), .shape = {3, 1, 1}};
  const wootz::GatherMmOptions options{.rhs_indices =
                                           wootz::ConstView{ids.data(), wootz::DType::int32, {2}}};

  const wootz::Dims shape = wootz::gather_mm_shape(a, b, options);
  std::vector<float> y(wootz::element_count(shape));
  wootz::gather_mm(a, b, {.data = y.data(), .shape = shape}, options);
  return y == std::vector<float>{30, 20} ? 0 : 1;
}
