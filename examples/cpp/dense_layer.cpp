// y = relu(x @ weight.T + bias) on the CPU. For a GPU, give each view a device pointer and
// `.device = wootz::Device::cuda()`.

#include <wootz/wootz.h>

#include <iostream>
#include <vector>

int main() {
  const std::vector<float> x = {1, 2, 3, 4, 5, 6};        // 2 samples of 3 features.
  const std::vector<float> weight = {1, 0, 1, 0, -1, 0};  // 2 outputs of 3 features.
  const std::vector<float> bias = {0.5F, 3};
  std::vector<float> y(4);

  try {
    wootz::addmm({.data = bias.data(), .shape = {2}}, {.data = x.data(), .shape = {2, 3}},
                 {.data = weight.data(), .shape = {3, 2}, .strides = {1, 3}},  // Transposed.
                 {.data = y.data(), .shape = {2, 2}}, {.activation = wootz::Activation::relu});
  } catch (const wootz::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }

  std::cout << "y = [[" << y[0] << ", " << y[1] << "], [" << y[2] << ", " << y[3] << "]] with the "
            << wootz::cpu_info().isa << " code path\n";
  return y == std::vector<float>{4.5F, 1, 10.5F, 0} ? 0 : 1;
}
