#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "wootz/matmul.h"

namespace wootz {

/// The query at position p sees the keys from p - left to p + right. An omitted side is open.
struct AttentionWindow {
  std::optional<std::int64_t> left = {};
  std::optional<std::int64_t> right = {};
};

/// What the elements of a float8_e4m3fn cache are multiplied by.
struct CacheScale {
  float factor = 1.0F;
  std::optional<ConstView> per_head = {};  ///< Further float32 factors, which broadcast to (Hkv,).
};

/// Query i stands at position i + Lk - Lq. It sees a key only if every option lets it.
struct AttentionOptions {
  std::optional<float> scale = {};  ///< The default is 1 / sqrt(D).
  bool causal = false;              ///< Hides the keys after a query's position.
  /// Broadcasts to (B, Hq, Lq, Lk). True keeps a key, and a float is added to its score.
  std::optional<ConstView> mask = {};
  std::optional<ConstView> sinks = {};  ///< (Hq,) logits that join the softmax's denominator.
  AttentionWindow window = {};
  std::optional<float> softcap = {};  ///< A score s becomes softcap * tanh(s / softcap).
  /// (B,) integers: each sequence's own Lk, clipped to the capacity.
  std::optional<ConstView> kv_lengths = {};
  /// (B, max_pages) integers, with which `k` and `v` are pools (pages, Hkv, page_size, D). It needs
  /// `kv_lengths`. An entry of -1 hides its keys. Any other used entry that is out of range throws
  /// IndexError on the CPU, and makes that sequence's results NaN on a GPU.
  std::optional<ConstView> page_table = {};
  /// A second output: (B, Hq, Lq) float32, the natural logarithm of the softmax's denominator.
  std::optional<View> lse = {};
  Precision precision = Precision::float32;
  /// On a GPU, gives each score, after `softcap` and before the masks, from its `score`, `batch`,
  /// `head`, `query`, that query's `position`, and `key`.
  const DeviceFunction* score_mod = nullptr;
  /// The chance, below 1, that a probability is zeroed. The rest are scaled up. Which ones depends
  /// only on the seed, the sequence, the head, the query and the key.
  double dropout = 0;
  std::optional<std::int64_t> seed = {};     ///< Dropout needs this or `seed_array`.
  std::optional<ConstView> seed_array = {};  ///< One int64, on the operands' device.
  CacheScale k_scale = {};
  CacheScale v_scale = {};
};

/// Integers (B + 1,). Packed sequence i has the rows from offsets[i] to offsets[i + 1]. Offsets
/// that fall or leave their array throw IndexError on the CPU, and are clipped on a GPU.
struct AttentionOffsets {
  ConstView q = {};
  std::optional<ConstView> kv = {};  ///< The default is `q`. Pages replace it.
};

/// What a forward call gave, and the gradients of a loss with respect to that.
struct AttentionResults {
  ConstView out = {};
  ConstView lse = {};
  ConstView d_out = {};
  std::optional<ConstView> d_lse = {};  ///< float32
};

/// The wanted gradients. Each has the shape of its input, and any of the three float types.
struct AttentionGradients {
  std::optional<View> q = {};
  std::optional<View> k = {};
  std::optional<View> v = {};
  std::optional<View> mask = {};  ///< Of a float mask.
  std::optional<View> sinks = {};
  bool deterministic = false;  ///< The same bits every time. The CPU always gives them.
};

/// The two outputs of attention over some of the keys.
struct AttentionPart {
  ConstView output = {};
  ConstView lse = {};
};

struct MergeAttentionOptions {
  std::optional<View> lse = {};  ///< A second output, as in AttentionOptions.
};

/// out = softmax(scale * q @ k^T + mask) @ v, with `q` (B, Hq, Lq, D), `k` (B, Hkv, Lk, D) and `v`
/// (B, Hkv, Lk, Dv). Query head h reads key head h / (Hq / Hkv). D and Dv are from 1 to 576. A
/// query that sees no key gives zeros. `k` and `v` may be float8_e4m3fn.
void scaled_dot_product_attention(const ConstView& q, const ConstView& k, const ConstView& v,
                                  const View& out, const AttentionOptions& options = {},
                                  const Context& context = {});

/// The same for packed sequences, with `q` (total_q, Hq, D), `k` (total_k, Hkv, D), `v` (total_k,
/// Hkv, Dv) or pools of pages, and `lse` (Hq, total_q). It takes no `mask` and no `score_mod`. Rows
/// outside every sequence get zeros.
void varlen_attention(const ConstView& q, const ConstView& k, const ConstView& v,
                      const AttentionOffsets& offsets, const View& out,
                      const AttentionOptions& options = {}, const Context& context = {});

/// The backward passes. The inputs and `options` are those of the forward call, whose `options.lse`
/// is ignored here. Pages, 8-bit caches and a `score_mod` have no gradient.
void scaled_dot_product_attention_backward(const ConstView& q, const ConstView& k,
                                           const ConstView& v, const AttentionResults& results,
                                           const AttentionGradients& gradients,
                                           const AttentionOptions& options = {},
                                           const Context& context = {});
void varlen_attention_backward(const ConstView& q, const ConstView& k, const ConstView& v,
                               const AttentionOffsets& offsets, const AttentionResults& results,
                               const AttentionGradients& gradients,
                               const AttentionOptions& options = {}, const Context& context = {});

/// Attention over all keys, from its parts over disjoint keys. Where a part's lse is -inf, its
/// output is ignored.
void merge_attention(std::span<const AttentionPart> parts, const View& out,
                     const MergeAttentionOptions& options = {}, const Context& context = {});

/// The result's shape: that of `q`, with Dv for D. These check all of the inputs but their values.
Dims scaled_dot_product_attention_shape(const ConstView& q, const ConstView& k, const ConstView& v,
                                        const AttentionOptions& options = {});
Dims varlen_attention_shape(const ConstView& q, const ConstView& k, const ConstView& v,
                            const AttentionOffsets& offsets, const AttentionOptions& options = {});
Dims merge_attention_shape(std::span<const AttentionPart> parts);

}  // namespace wootz
