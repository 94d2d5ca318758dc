#pragma once

#include <sstream>
#include <vector>

#include "cuda/gemm/plan.h"
#include "cuda/runtime/kernel.h"

namespace wootz::detail::cuda {

template <class... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  ((text << std::boolalpha) << ... << parts);
  return text.str();
}

inline const char* spell(DType dtype) {
  return dtype == DType::float32 ? "float" : to_string(dtype);
}

inline std::string spell(Arithmetic arithmetic) {
  constexpr std::array products{"fma", "fma", "tf32", "split", "fma"};
  return join("tile::FloatProducts::", products.at(static_cast<int>(arithmetic)));
}

/// A kernel that runs `Body<Config>`, with the compiler checking the host's idea of its resources.
struct Entry {
  std::string name;
  std::string body;
  std::vector<std::string> headers;
  std::string config;
  int threads;
  int shared_bytes;
  int resident_blocks = 1;  ///< Per multiprocessor. It caps the registers.
  std::string user_code = {};

  KernelSource source() const {
    std::string text;
    for (const std::string& header : headers) text += join("#include \"wootz/", header, "\"\n");
    text += join(
        user_code, "namespace wootz::kernels {\nstruct Config {\n", config, "};\n}\n",
        "using Body = wootz::kernels::", body, "<wootz::kernels::Config>;\n",
        "static_assert(Body::threads == ", threads, " && sizeof(Body::Shared) <= ", shared_bytes,
        ");\n", "extern \"C\" __global__ void __launch_bounds__(Body::threads, ", resident_blocks,
        ")\n", name, "(const __grid_constant__ Body::Params params) { Body::run(params); }\n");
    return {name, text};
  }
};

}  // namespace wootz::detail::cuda
