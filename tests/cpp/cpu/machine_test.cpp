#include "cpu/machine.h"

#include <algorithm>

#include "check.h"
#include "wootz/error.h"
#include "wootz/info.h"

namespace wootz::test {
namespace {

using namespace detail::cpu;

std::string chosen(std::initializer_list<const char*> names, const char* cap) {
  std::vector<Isa> available;
  for (const char* name : names) available.push_back({name, nullptr});
  return choose_isa(available, cap).name;
}

TEST(a_cap_gives_the_best_set_that_is_not_above_it) {
  const auto x86 = {"generic", "avx2", "avx512", "avx512_bf16"};
  for (const char* name : x86) CHECK(chosen(x86, name) == name);
  CHECK(chosen(x86, nullptr) == "avx512_bf16");
  CHECK(chosen(x86, "") == "avx512_bf16");
  CHECK(chosen(x86, "amx") == "avx512_bf16");
  CHECK(chosen(x86, "neon") == "generic");
  CHECK(chosen({"generic", "avx2"}, "avx512") == "avx2");
  CHECK(chosen({"generic", "neon"}, "avx2") == "neon");
}

TEST(an_unknown_cap_lists_the_valid_ones) {
  CHECK(thrown_message<ValueError>([] { chosen({"generic"}, "sse9"); }) ==
        "WOOTZ_CPU_ISA is \"sse9\"; unset it, or use one of generic, neon, avx2, avx512, "
        "avx512_bf16, amx");
}

TEST(info_reports_a_set_that_is_available) {
  const CpuInfo info = cpu_info();
  CHECK(info.available_isas.front() == "generic");
  CHECK(std::count(info.available_isas.begin(), info.available_isas.end(), info.isa) == 1);
}

}  // namespace
}  // namespace wootz::test
