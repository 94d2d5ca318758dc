// From docs/matmul.md of release 7eb016a. It must keep working, so never edit it.

#include <vector>

#include "wootz/wootz.h"

int main() {
  const std::vector<float> x(2 * 3, 1.0F), weight(4 * 3, 0.5F), bias(4, -1.0F);
  const wootz::ConstView a{.data = x.data(), .shape = {2, 3}};
  const wootz::ConstView b{.data = weight.data(), .shape = {3, 4}, .strides = {1, 3}};
  const wootz::ConstView c{.data = bias.data(), .shape = {4}};

  const wootz::Dims shape = wootz::addmm_shape(c, a, b);
  std::vector<float> y(wootz::element_count(shape));
  wootz::addmm(c, a, b, {.data = y.data(), .shape = shape},
               {.activation = wootz::Activation::relu});
  return y[0] == 0.5F ? 0 : 1;
}
