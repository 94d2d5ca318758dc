#pragma once

#include <sstream>
#include <string>

#include "ops/matmul.h"
#include "wootz/error.h"

namespace wootz::bench {

/// Dense operands, described by one line: "m n k layout batch type epilogue", as in
/// "4096 4096 4096 NT 1 bf16 none". Types are bf16, f16, f32 and tf32, and epilogues are none,
/// axpby and bias_gelu. A last word "shared" gives the whole batch one `a`.
struct SampleProblem {
  explicit SampleProblem(const std::string& text) : line(text) {
    shares_a = text.ends_with(" shared");
    if (!(std::istringstream(text) >> m >> n >> k >> layout >> batch >> type >> epilogue) ||
        layout.size() != 2) {
      throw ValueError("'" + text + "' is not \"m n k layout batch type epilogue\"");
    }
  }

  DType dtype() const {
    if (type == "bf16") return DType::bfloat16;
    return type == "f16" ? DType::float16 : DType::float32;
  }

  /// Where each array starts in one block of memory, and where that ends.
  struct Offsets {
    std::int64_t b, c, out, end;
  };

  Offsets offsets() const {
    const auto bytes = [&](std::int64_t count) {
      return (count * size_of(dtype()) + 511) / 512 * 512;
    };
    const std::int64_t b = bytes((shares_a ? 1 : batch) * m * k);
    const std::int64_t c = b + bytes(batch * k * n);
    const std::int64_t out = c + bytes(epilogue == "axpby" ? batch * m * n : n);
    return {b, c, out, out + bytes(batch * m * n)};
  }

  detail::GemmProblem at(char* memory) const {
    const auto view = [&](std::int64_t offset, std::int64_t rows, std::int64_t columns, char order,
                          bool is_shared = false) {
      const Dims strides = order == 'T' ? Dims{rows * columns, 1, rows} : Dims{};
      return View{memory + offset,
                  dtype(),
                  {is_shared ? 1 : batch, rows, columns},
                  strides,
                  Device::cuda()};
    };
    const Offsets start = offsets();
    ConstView c = view(start.c, m, n, 'N');
    AddmmOptions options{.precision = type == "tf32" ? Precision::tf32 : Precision::float32};
    if (epilogue == "axpby") {
      options.alpha = 0.5F;
      options.beta = 2.0F;
    } else if (epilogue == "bias_gelu") {
      c.shape = {n};
      options.activation = Activation::gelu_tanh;
    }
    return detail::gemm_problem(epilogue == "none" ? nullptr : &c,
                                view(0, m, k, layout[0], shares_a), view(start.b, k, n, layout[1]),
                                view(start.out, m, n, 'N'), options)
        .value();
  }

  std::string line;
  std::int64_t m = 0, n = 0, k = 0, batch = 0;
  std::string layout, type, epilogue;
  bool shares_a = false;
};

}  // namespace wootz::bench
