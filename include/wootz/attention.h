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
/// query that sees no key gives zeros.
void scaled_dot_product_attention(const ConstView& q, const ConstView& k, const ConstView& v,
                                  const View& out, const AttentionOptions& options = {},
                                  const Context& context = {});

/// Attention over all keys, from its parts over disjoint keys. Where a part's lse is -inf, its
/// output is ignored.
void merge_attention(std::span<const AttentionPart> parts, const View& out,
                     const MergeAttentionOptions& options = {}, const Context& context = {});

/// The result's shape, (B, Hq, Lq, Dv). These check all of the inputs but their values.
Dims scaled_dot_product_attention_shape(const ConstView& q, const ConstView& k, const ConstView& v,
                                        const AttentionOptions& options = {});
Dims merge_attention_shape(std::span<const AttentionPart> parts);

}  // namespace wootz
