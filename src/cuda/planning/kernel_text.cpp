#include "cuda/planning/kernel_text.h"

namespace wootz::detail::cuda {
namespace {

std::string include_line(const Part& part) { return "#include \"wootz/" + part.header + "\"\n"; }

}  // namespace

KernelText::KernelText(const Part& body) : body_(body), includes_(include_line(body)) {}

KernelText& KernelText::type(const char* name, const std::string& type) {
  config_ += join("using ", name, " = ", type, ";\n");
  return *this;
}

KernelText& KernelText::part(const char* name, const Part& part) {
  includes_ += include_line(part);
  return type(name, part.type);
}

KernelText& KernelText::user_code(std::string code) {
  user_code_ = std::move(code);
  return *this;
}

KernelSource KernelText::source(const Block& block) const {
  const std::size_t stem = body_.header.rfind('/') + 1;
  const std::string name = "wootz_" + body_.header.substr(stem, body_.header.rfind('.') - stem);
  return {name,
          join(includes_, user_code_, "namespace wootz::kernels {\nstruct Config {\n", config_,
               "};\n}\n", "using Body = wootz::kernels::", body_.type,
               "<wootz::kernels::Config>;\n", "static_assert(Body::threads == ", block.threads,
               " && sizeof(Body::Shared) <= ", std::max(block.declared_bytes, 1),
               ");\nextern \"C\" __global__ void __launch_bounds__(Body::threads, ",
               block.resident_blocks, ")\n", name,
               "(const __grid_constant__ Body::Params params) { Body::run(params); }\n")};
}

}  // namespace wootz::detail::cuda
