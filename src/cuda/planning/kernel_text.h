#pragma once

#include <array>
#include <sstream>

#include "cuda/planning/choices.h"
#include "cuda/runtime/kernel.h"
#include "wootz/activation.h"

namespace wootz::detail::cuda {

template <class... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  ((text << std::boolalpha) << ... << parts);
  return text.str();
}

inline const char* spell(DType dtype) { return format_of(dtype).device_type; }

inline const char* spell(Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::tf32) return "tile::FloatProducts::tf32";
  if (arithmetic == Arithmetic::widened) return "tile::FloatProducts::widened";
  return arithmetic == Arithmetic::split ? "tile::FloatProducts::split"
                                         : "tile::FloatProducts::fma";
}

inline std::string spell(Activation activation) {
  constexpr std::array names{"none", "relu", "gelu", "gelu_tanh", "silu"};
  return join("Activation::", names.at(static_cast<int>(activation)));
}

/// A device type, and its header under wootz/.
struct Part {
  std::string type;
  std::string header;
};

/// Writes the source of a kernel that runs `Body<Config>`, and is named after the body's header.
class KernelText {
 public:
  explicit KernelText(const Part& body);

  // These add members to the Config.
  KernelText& type(const char* name, const std::string& type);
  KernelText& type(const char* name, DType dtype) { return type(name, spell(dtype)); }
  KernelText& part(const char* name, const Part& part);
  KernelText& constant(const char* name, const auto& value) {
    config_ += join("static constexpr auto ", name, " = ", value, ";\n");
    return *this;
  }

  KernelText& user_code(std::string code);

  /// The compiler checks that the kernel needs no more than `block` says.
  KernelSource source(const Block& block) const;

 private:
  Part body_;
  std::string includes_;
  std::string user_code_;
  std::string config_;
};

}  // namespace wootz::detail::cuda
