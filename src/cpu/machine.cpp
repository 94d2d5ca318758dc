#include "cpu/machine.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>
#include <string_view>

#include "cpu/threads.h"
#include "wootz/error.h"
#include "wootz/info.h"

namespace wootz::detail::cpu {

// clang-format off
namespace generic { extern const Kernels kernels; }
namespace neon { extern const Kernels kernels; }
namespace avx2 { extern const Kernels kernels; }
namespace avx512 { extern const Kernels kernels, piece_kernels; }
namespace avx512_bf16 { extern const Kernels kernels; }
namespace amx { extern const Kernels kernels; }
// clang-format on

namespace {

// One order for both architectures, so that any cap means something on any processor.
constexpr std::array<std::string_view, 6> isa_names{"generic", "neon",        "avx2",
                                                    "avx512",  "avx512_bf16", "amx"};

Index rank(std::string_view name) {
  return std::find(isa_names.begin(), isa_names.end(), name) - isa_names.begin();
}

// vdpbf16ps has twice the rate of FMA on AMD's cores, and no more than FMA's on Intel's.
bool has_fast_bfloat16() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

#ifdef __x86_64__
// Linux kills a process that touches the tile registers without asking. It refuses if it is older
// than 5.16, or if a signal stack is too small to hold them.
bool may_use_tile_registers() {
#ifdef __linux__
  constexpr int request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int tile_data = 18;               // XFEATURE_XTILEDATA
  static const bool is_granted = syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
  return is_granted;
#else
  return false;
#endif
}
#endif

Index l2_bytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  const Index bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  // A larger cache is shared between cores.
  if (bytes > 0) return std::clamp<Index>(bytes, 256 << 10, 2 << 20);
#endif
  return 512 << 10;
}

}  // namespace

std::vector<Isa> available_isas() {
  std::vector<Isa> isas{{"generic", &generic::kernels}};
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return isas;
  isas.push_back({"avx2", &avx2::kernels});
  if (!__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512dq") ||
      !__builtin_cpu_supports("avx512vl")) {
    return isas;
  }
  isas.push_back({"avx512", &avx512::kernels});
  if (!__builtin_cpu_supports("avx512bf16")) return isas;
  isas.push_back({"avx512_bf16", &avx512::kernels, &avx512_bf16::kernels});
  if (!__builtin_cpu_supports("amx-bf16") || !may_use_tile_registers()) return isas;
  isas.push_back(
      {"amx", &avx512::kernels, &avx512_bf16::kernels, &amx::kernels, &avx512::piece_kernels});
#elif defined(__aarch64__)
  isas.push_back({"neon", &neon::kernels});
#endif
  return isas;
}

Isa choose_isa(const std::vector<Isa>& available, const char* cap) {
  if (cap == nullptr || *cap == '\0') return available.back();
  if (rank(cap) == std::ssize(isa_names)) {
    std::string message = std::string("WOOTZ_CPU_ISA is \"") + cap + "\"; unset it, or use one of";
    for (const std::string_view name : isa_names) {
      message.append(name == isa_names[0] ? " " : ", ").append(name);
    }
    throw ValueError(message);
  }
  return *std::find_if(available.rbegin(), available.rend(),
                       [&](const Isa& isa) { return rank(isa.name) <= rank(cap); });
}

Machine this_machine() {
  static const Machine fixed{choose_isa(available_isas(), std::getenv("WOOTZ_CPU_ISA")),
                             has_fast_bfloat16(), l2_bytes()};
  Machine machine = fixed;
  machine.threads = thread_count();
  return machine;
}

}  // namespace wootz::detail::cpu

wootz::CpuInfo wootz::cpu_info() {
  const auto machine = detail::cpu::this_machine();
  CpuInfo info{machine.isa.name, {}, machine.threads};
  for (const auto& isa : detail::cpu::available_isas()) info.available_isas.emplace_back(isa.name);
  return info;
}
