// Each seed draws an operator with its options, types, sizes, layouts and special values.
// WOOTZ_FUZZ_FIRST and WOOTZ_FUZZ_COUNT choose the seeds.

#include <cstdlib>

#include "check.h"
#include "operators/attention_case.h"
#include "operators/conv_case.h"
#include "operators/segmented_case.h"

namespace wootz::test {
namespace {

Index setting(const char* name, Index usual) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoll(text) : usual;
}

void fuzz(Index seed) {
  Random random(seed);
  const std::string label = "WOOTZ_FUZZ_FIRST=" + std::to_string(seed);
  const Index work = random.pick({100'000, 1'000'000, on_gpu() ? 100'000'000 : 4'000'000});
  const bool has_special_values = random.one_in(3);
  switch (seed % 6) {
    case 0: {
      GemmCase call = random_case(random, random_size(random, work));
      call.has_special_values = has_special_values;
      return PreparedCase(random, call).check(run_public_operator, label);
    }
    case 1: {
      GatherCase call = random_gather_case(random, work);
      call.gemm.has_special_values = has_special_values;
      return PreparedGather(random, call).check(run_gather_mm, label);
    }
    case 2: {
      SegmentedCase call = random_segmented_case(random, work);
      call.gemm.has_special_values = has_special_values;
      return PreparedSegmented(random, call).check(run_segmented_mm, label);
    }
    case 3: {
      MaskedCase call = random_masked_case(random, work);
      call.has_non_finite = has_special_values;
      return PreparedMasked(random, call).check(run_block_masked_mm, label);
    }
    case 4:
      return PreparedConv(random, random_conv_case(random, work)).check(run_conv_general, label);
    default:
      return PreparedAttention(random, random_attention_case(random, work))
          .check(run_attention, label);
  }
}

TEST(fuzzed_calls_match_the_reference) {
  const Index first = setting("WOOTZ_FUZZ_FIRST", 10'000);
  // On a GPU, nearly every call compiles a kernel.
  const Index count = setting("WOOTZ_FUZZ_COUNT", on_gpu() ? 12 : 120);
  for (Index seed = first; seed < first + count; ++seed) fuzz(seed);
}

}  // namespace
}  // namespace wootz::test
