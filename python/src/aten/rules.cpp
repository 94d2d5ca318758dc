// The first rule that applies gives the reason. bench/survey_rules.py measures each of them, and
// docs/performance.md has its figures. Delete a rule when its calls are no longer slower.

#include "aten/rules.h"

#include <algorithm>

namespace wootz::python::aten {
namespace {

using enum Processor;

constexpr double kilo = 1 << 10;
constexpr double mega = 1 << 20;
constexpr double giga = 1 << 30;

constexpr Reason untimed = "not yet timed on this kind of processor";

template <class Problem>
struct Rule {
  Reason reason;
  bool (*applies)(const Problem&);
};

template <class Problem, std::size_t count>
Reason first_of(const Rule<Problem> (&rules)[count], const Problem& problem) {
  for (const Rule<Problem>& rule : rules) {
    if (rule.applies(problem)) return rule.reason;
  }
  return nullptr;
}

bool on_gpu(const Setting& s) { return s.processor >= other_gpu; }
bool is_float32(const Setting& s) { return s.dtype == DType::float32; }
bool is_tf32(const Setting& s) { return s.precision == Precision::tf32; }
bool uses_amx(const Setting& s) { return s.processor == amx && s.dtype == DType::bfloat16; }
bool has_many_threads(const Setting& s) { return s.threads > 4; }

// Else PyTorch widens the type as it goes, and is slower than Wootz at nearly everything.
bool cpu_has_type(const Setting& s) {
  return is_float32(s) || (s.dtype == DType::bfloat16 && s.processor >= avx512_bf16);
}

// Wootz has no code for AMX's float16 instructions.
bool is_untimed_cpu(const Setting& s) {
  return s.processor == other_cpu || (s.has_amx_float16 && s.dtype == DType::float16);
}

double products(const Product& p) { return 1.0 * p.batch * p.m * p.n * p.k; }
double results(const Product& p) { return 1.0 * p.batch * p.m * p.n; }
std::int64_t narrow_side(const Product& p) { return std::min(p.m, p.n); }

// cuBLAS needs rows of whole 16 bytes for its fast kernels.
bool has_whole_lines(const Product& p) {
  const std::int64_t lines = p.n | (p.a_transposed ? p.m : p.k) | (p.b_transposed ? p.k : p.n);
  return lines * size_of(p.dtype) % 16 == 0;
}

constexpr Rule<Product> gpu_products[] = {
    {untimed,
     [](const Product& p) {
       return p.processor == other_gpu && (is_float32(p) || has_whole_lines(p));
     }},
};

constexpr Rule<Product> cpu_products[] = {
    {untimed, [](const Product& p) { return is_untimed_cpu(p); }},
    {"slower: a batch of small matrices",
     [](const Product& p) {
       return p.batch > 1 && products(p) / p.batch < 4 * mega && !uses_amx(p);
     }},
    {"slower: a tiny product",
     [](const Product& p) { return is_float32(p) && products(p) < 64 * kilo; }},
    {"slower: a small float32 product beside MKL on Intel",
     [](const Product& p) {
       return is_float32(p) && p.is_intel &&
              products(p) < p.threads * (narrow_side(p) > 32 ? 8 * mega : mega);
     }},
    {"slower: a large result with a short K",
     [](const Product& p) {
       return p.k <= 128 && results(p) >= 128 * kilo && (p.k <= 32 || !is_float32(p));
     }},
    {"slower: bfloat16 with many rows, without AMX",
     [](const Product& p) {
       return p.processor == avx512_bf16 && !is_float32(p) && narrow_side(p) > 32;
     }},
};

// Only for bfloat16 on Hopper and later has PyTorch a kernel. Otherwise it loops over the groups.
constexpr Rule<GroupedProduct> grouped_products[] = {
    {untimed,
     [](const GroupedProduct& p) {
       return is_untimed_cpu(p) || (p.processor == other_gpu && p.dtype == DType::bfloat16);
     }},
    {"slower: sorted rows, whose groups Wootz would find again",
     [](const GroupedProduct& p) {
       return p.processor == hopper && p.dtype == DType::bfloat16 && p.splits_rows;
     }},
    {"slower: large groups in TF32",
     [](const GroupedProduct& p) { return is_tf32(p) && 1.0 * p.m * p.n * p.k >= 8 * giga; }},
    {"slower: short groups along K",
     [](const GroupedProduct& p) {
       return !p.splits_rows && on_gpu(p) && p.dtype == DType::bfloat16 && p.k < 512;
     }},
};

constexpr Rule<ScaledProduct> scaled_products[] = {
    {untimed, [](const ScaledProduct& p) { return p.processor != hopper; }},
    {"slower: many rows without scales for blocks",
     [](const ScaledProduct& p) {
       return p.scaling != Scaling::blocks && p.m > (p.scaling == Scaling::rows ? 384 : 128);
     }},
};

double scores(const Attention& a) { return 1.0 * a.heads * a.queries * a.keys; }

constexpr Rule<Attention> gpu_attention_calls[] = {
    {untimed, [](const Attention& a) { return a.processor == other_gpu && a.is_cudnn; }},
    {untimed, [](const Attention& a) { return a.processor == other_gpu && a.is_backward; }},
    {"slower: a backward pass in float32",
     [](const Attention& a) { return is_float32(a) && a.is_backward; }},
    {"slower: float32 with heads over 128",
     [](const Attention& a) { return is_float32(a) && a.head_size > 128; }},
    {"slower: many queries on a few keys",
     [](const Attention& a) {
       return !is_float32(a) && !a.is_backward && a.keys < 128 &&
              a.heads * a.queries >= 256 * kilo && a.queries >= 1024;
     }},
};

bool is_long_backward(const Attention& a) {
  return a.is_backward && std::min(a.queries, a.keys) >= 128 && scores(a) * a.head_size >= giga;
}

constexpr Rule<Attention> cpu_attention_calls[] = {
    {untimed, [](const Attention& a) { return is_untimed_cpu(a); }},
    {"slower: a short backward pass in float32 on Intel",
     [](const Attention& a) {
       return a.is_backward && is_float32(a) && a.is_intel && !is_long_backward(a);
     }},
    {"slower: a backward pass in float32 on a few keys",
     [](const Attention& a) { return a.is_backward && is_float32(a) && a.keys < 64; }},
    {"slower: bfloat16 beside AMX, on a few keys or with one query for each head of keys",
     [](const Attention& a) {
       return uses_amx(a) && !a.is_backward && (a.queries == 1 ? !a.shares_keys : a.keys < 192);
     }},
    {"slower: float32 with a few queries for each head of keys",
     [](const Attention& a) {
       return is_float32(a) &&
              (a.queries == 1 ? !a.shares_keys : a.queries <= 16 && a.keys <= 16 && a.heads > 8);
     }},
    {"slower: little float32 work on many threads",
     [](const Attention& a) {
       const bool is_short =
           a.is_backward ? !is_long_backward(a) : scores(a) * a.head_size < a.threads * mega / 2;
       return is_float32(a) && has_many_threads(a) && a.queries > 1 && is_short;
     }},
};

}  // namespace

Reason why_slower(const Product& p) {
  if (on_gpu(p)) return first_of(gpu_products, p);
  return cpu_has_type(p) || is_untimed_cpu(p) ? first_of(cpu_products, p) : nullptr;
}

Reason why_slower(const GroupedProduct& p) { return first_of(grouped_products, p); }

Reason why_slower(const ScaledProduct& p) { return first_of(scaled_products, p); }

Reason why_slower(const Convolution& c) {
  return c.processor == other_gpu || is_untimed_cpu(c) ? untimed : nullptr;
}

Reason why_slower(const Attention& a) {
  return on_gpu(a) ? first_of(gpu_attention_calls, a) : first_of(cpu_attention_calls, a);
}

}  // namespace wootz::python::aten
