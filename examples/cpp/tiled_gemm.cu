// Builds the tutorial's kernel with nvcc, and checks it against wootz::matmul. It needs Hopper.

#include <wootz/wootz.h>

#include <cstdio>
#include <vector>

#include "../kernels/gemm.cuh"

using MapParameter = const ptx::TensorMap;

__global__ void __launch_bounds__(384, 1)
    gemm_kernel(__grid_constant__ MapParameter a, __grid_constant__ MapParameter b, int size,
                __grid_constant__ MapParameter out) {
  gemm(a, b, size, size, size, out);
}

int main() {
  cudaDeviceProp gpu;
  if (cudaGetDeviceProperties(&gpu, 0) != cudaSuccess || gpu.major != 9) {
    std::puts("Compiled, but not run: there is no Hopper GPU.");
    return 0;
  }
  // Sums of 1 and -1 are exact, so the two results must have the same bits.
  constexpr int size = 1000;
  constexpr int count = size * size;
  std::vector<uint16> host(4 * count);
  for (int i = 0; i < 2 * count; ++i) host[i] = i * 2654435761U >> 31 ? 0x3f80 : 0xbf80;
  uint16* memory = nullptr;
  cudaMalloc(&memory, 2 * host.size());
  cudaMemcpy(memory, host.data(), 2 * host.size(), cudaMemcpyHostToDevice);
  const auto matrix = [&](int index, const Dims& strides = {}) {
    return View{memory + index * count, DType::bfloat16, {size, size}, strides, Device::cuda()};
  };

  cudaFuncSetAttribute(gemm_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared));
  gemm_kernel<<<gpu.multiProcessorCount, 384, sizeof(Shared)>>>(
      tensor_map({matrix(0), {128, 64}}), tensor_map({matrix(1), {256, 64}}), size,
      tensor_map({matrix(2), {16, 64}}));
  matmul(matrix(0), matrix(1, {1, size}), matrix(3));

  const cudaError_t status =
      cudaMemcpy(host.data(), memory, 2 * host.size(), cudaMemcpyDeviceToHost);
  const bool agrees =
      status == cudaSuccess && std::equal(&host[2 * count], &host[3 * count], &host[3 * count]);
  std::printf("Results %s (%s).\n", agrees ? "agree" : "DIFFER", cudaGetErrorString(status));
  return agrees ? 0 : 1;
}
