#include "ops/attention_inputs.h"

#include <cmath>

#include "ops/broadcast.h"

namespace wootz::detail {
namespace {

constexpr std::int64_t largest_head = 576;
constexpr std::int64_t length_limit = kernels::open_side;
constexpr HeadAxes packed_axes{&Heads::row_stride, &Heads::head_stride, &Heads::column_stride};

int length_axis(const ConstView& array) { return array.shape.size() == 3 ? 0 : 2; }
int size_axis(const ConstView& array) { return array.shape.size() - 1; }
std::int64_t length_of(const ConstView& array) { return array.shape[length_axis(array)]; }
std::int64_t head_size(const ConstView& array) { return array.shape[size_axis(array)]; }

int clipped_side(std::optional<std::int64_t> side) {
  constexpr std::int64_t open = kernels::open_side;
  return static_cast<int>(std::clamp(side.value_or(open), -open, open));
}

kernels::Dropout dropout_of(const AttentionOptions& options) {
  if (options.dropout == 0) return {};
  return {.threshold = static_cast<uint32>(options.dropout * 0x1p32),
          .factor = static_cast<float>(1 / (1 - options.dropout)),
          .seed = static_cast<uint64>(options.seed.value_or(0)),
          .data = options.seed_array ? options.seed_array->data : nullptr};
}

}  // namespace

Heads as_heads(const ConstView& view, HeadAxes axes) {
  Heads heads{const_cast<void*>(view.data), view.dtype};
  const Dims strides = broadcast_strides(strides_of(view), static_cast<int>(axes.size()));
  for (int i = 0; i < strides.size(); ++i) heads.*axes.begin()[i] = strides[i];
  return heads;
}

void check_lse_type(const Checks& checks, const Argument& lse) {
  if (lse.view.dtype == DType::float32) return;
  checks.fail<TypeError>(lse.name + (" has type " + std::string(to_string(lse.view.dtype))) +
                         "; it must be float32");
}

Dims lse_shape(const Dims& result) {
  return result.size() == 3 ? Dims{result[1], result[0]} : Dims{result[0], result[1], result[2]};
}

AttentionInputs::AttentionInputs(const ConstView& q, const ConstView& k, const ConstView& v,
                                 const AttentionOffsets* offsets, const AttentionOptions& options)
    : checks(offsets != nullptr ? "varlen_attention" : "scaled_dot_product_attention"),
      q_{"q", q},
      k_{"k", k},
      v_{"v", v},
      offsets_(offsets),
      options_(options) {
  check_operands();
  if (offsets != nullptr) check_offsets();
  check_cache();
  check_scale("k_scale", options.k_scale, k_);
  check_scale("v_scale", options.v_scale, v_);
  check_mask();
  if (options.sinks) {
    const Argument sinks{"sinks", *options.sinks};
    checks.float_arrays({q_, sinks});
    checks.shape(sinks, {q.shape[1]}, "a logit for each head of q");
  }
  check_numbers();
  check_dropout();
}

void AttentionInputs::check_operands() const {
  checks.float_arrays({q_});
  for (const Argument& cache : {k_, v_}) {
    checks.type(cache, is_operand(cache.view.dtype) || cache.view.dtype == DType::float8_e4m3fn,
                "float32, float16 or bfloat16, or to float8_e4m3fn for an 8-bit cache");
    checks.any_array(cache, q_);
  }
  const bool is_packed = offsets_ != nullptr;
  const bool is_paged = options_.page_table.has_value();
  checks.axes(q_, is_packed ? 3 : 4, is_packed ? "(total_q, Hq, D)" : "(B, Hq, Lq, D)");
  if (is_packed && !is_paged) {
    checks.axes(k_, 3, "(total_k, Hkv, D)");
    checks.axes(v_, 3, "(total_k, Hkv, Dv)");
  } else {
    checks.axes(k_, 4, is_paged ? "(pages, Hkv, page_size, D)" : "(B, Hkv, Lk, D)");
    checks.axes(v_, 4, is_paged ? "(pages, Hkv, page_size, Dv)" : "(B, Hkv, Lk, Dv)");
  }
  const auto require = [&](bool holds, const Argument& x, const Argument& y, const char* rule) {
    if (!holds) checks.fail(describe_shapes(x, y) + "; " + rule);
  };
  const Dims& queries = q_.view.shape;
  const Dims& keys = k_.view.shape;
  require(is_packed || is_paged || queries[0] == keys[0], q_, k_,
          "their batch sizes (axis 0) must match");
  require(keys[1] == 0 ? queries[1] == 0 : queries[1] % keys[1] == 0, q_, k_,
          "the heads of q (axis 1) must be a multiple of those of k");
  require(head_size(q_.view) == head_size(k_.view), q_, k_,
          is_packed ? "their head sizes (the last axis) must match"
                    : "their head sizes (axis 3) must match");
  require(
      lse_shape(keys) == lse_shape(v_.view.shape), k_, v_,
      keys.size() == 3 ? "their first two axes must match" : "their first three axes must match");
  for (const Argument& array : {q_, v_}) {
    if (head_size(array.view) >= 1 && head_size(array.view) <= largest_head) continue;
    checks.refuse_shape(array, "its head size (axis " + std::to_string(size_axis(array.view)) +
                                   ") must be from 1 to " + std::to_string(largest_head));
  }
  for (const Argument& array : {q_, k_}) {
    if (length_of(array.view) < length_limit) continue;
    checks.refuse_shape(array, "its length (axis " + std::to_string(length_axis(array.view)) +
                                   ") must be below 2^30");
  }
}

void AttentionInputs::check_offsets() const {
  const Argument queries{"q_offsets", offsets_->q};
  checks.integer_array(queries, q_);
  const Dims& shape = queries.view.shape;
  if (shape.size() != 1 || shape[0] < 1 || shape[0] >= length_limit) {
    checks.refuse_shape(queries, "it must have shape (B + 1,), for under 2^30 sequences");
  }
  if (offsets_->kv) {
    const Argument keys{"kv_offsets", *offsets_->kv};
    if (options_.page_table) checks.fail("kv_offsets and page_table both place keys; pass one");
    checks.integer_array(keys, q_);
    checks.shape(keys, shape, "that of q_offsets");
  }
  if (options_.kv_lengths && !options_.page_table) {
    checks.fail("kv_lengths needs page_table; for packed keys, pass kv_offsets");
  }
  if (options_.mask) checks.fail("mask is an array; packed sequences take only a causal mask");
  if (options_.score_mod != nullptr) checks.fail("packed sequences take no score_mod");
}

void AttentionInputs::check_cache() const {
  if (options_.kv_lengths) {
    const Argument lengths{"kv_lengths", *options_.kv_lengths};
    checks.integer_array(lengths, q_);
    checks.shape(lengths, {sequences()}, "a length for each sequence");
  }
  if (!options_.page_table) return;
  if (!options_.kv_lengths) checks.fail("page_table needs kv_lengths; pass each sequence's length");
  const Argument table{"page_table", *options_.page_table};
  checks.integer_array(table, q_);
  checks.axes(table, 2, "(B, max_pages)");
  const std::int64_t max_pages = table.view.shape[1];
  checks.shape(table, {sequences(), max_pages}, "a row for each sequence");
  if (length_of(k_.view) > 0 && max_pages > (length_limit - 1) / length_of(k_.view)) {
    checks.fail(describe_shapes(table, k_) +
                "; the capacity, max_pages * page_size, must be below 2^30");
  }
}

void AttentionInputs::check_scale(const char* name, const CacheScale& scale,
                                  const Argument& cache) const {
  if (scale.factor == 1.0F && !scale.per_head) return;
  if (cache.view.dtype != DType::float8_e4m3fn) {
    checks.fail(name + (" is for a float8_e4m3fn cache, but " + std::string(cache.name)) +
                " has type " + std::string(to_string(cache.view.dtype)) + "; omit it");
  }
  if (!std::isfinite(scale.factor)) {
    checks.fail(name + (" is " + std::to_string(scale.factor)) + "; it must be finite in float32");
  }
  if (!scale.per_head) return;
  const Argument factors{name, *scale.per_head};
  checks.type(factors, factors.view.dtype == DType::float32, "float32");
  checks.any_array(factors, q_);
  const Dims heads{cache.view.shape[1]};
  if (broadcast_shapes(factors.view.shape, heads) == heads) return;
  checks.refuse_shape(factors, "it must broadcast to (Hkv,), which is " + to_string(heads));
}

void AttentionInputs::check_mask() const {
  if (!options_.mask) return;
  const Argument mask{"mask", *options_.mask};
  checks.type(mask, mask.view.dtype == DType::boolean || is_operand(mask.view.dtype),
              "bool, or to float32, float16 or bfloat16 to add it");
  checks.any_array(mask, q_);
  const Dims& queries = q_.view.shape;
  const Dims scores{queries[0], queries[1], queries[2], capacity()};
  if (broadcast_shapes(mask.view.shape, scores) == scores) return;
  checks.refuse_shape(mask, "it must broadcast to (B, Hq, Lq, Lk), which is " + to_string(scores));
}

void AttentionInputs::check_numbers() const {
  if (options_.scale && !std::isfinite(*options_.scale)) {
    checks.fail("scale is " + std::to_string(*options_.scale) + "; it must be finite in float32");
  }
  if (options_.softcap && !(std::isnormal(*options_.softcap) && *options_.softcap > 0)) {
    checks.fail("softcap is " + std::to_string(*options_.softcap) +
                "; it must be positive and finite in float32, or omitted");
  }
  checks.option(options_.precision);
}

void AttentionInputs::check_dropout() const {
  if (!(options_.dropout >= 0 && options_.dropout < 1)) {
    checks.fail("dropout is " + std::to_string(options_.dropout) +
                "; it must be at least 0 and below 1");
  }
  if (options_.dropout > 0 && !options_.seed && !options_.seed_array) {
    checks.fail("dropout needs a seed; pass an integer, or an int64 array of one element");
  }
  if (!options_.seed_array) return;
  if (options_.seed) checks.fail("seed and seed_array are both set; pass one");
  const Argument seed{"seed", *options_.seed_array};
  checks.type(seed, seed.view.dtype == DType::int64, "int64");
  checks.any_array(seed, q_);
  if (element_count(seed.view.shape) != 1) checks.refuse_shape(seed, "it must have one element");
}

std::int64_t AttentionInputs::sequences() const {
  return offsets_ != nullptr ? offsets_->q.shape[0] - 1 : q_.view.shape[0];
}

std::int64_t AttentionInputs::capacity() const {
  return length_of(k_.view) * (options_.page_table ? options_.page_table->shape[1] : 1);
}

Dims AttentionInputs::result_shape() const {
  Dims shape = q_.view.shape;
  shape[size_axis(q_.view)] = head_size(v_.view);
  checks.size("the result", shape);
  return shape;
}

HeadAxes AttentionInputs::row_axes() const {
  return offsets_ != nullptr ? packed_axes : batched_axes;
}

void AttentionInputs::check_apart(const ConstView& output, const char* name) const {
  const auto check = [&](const char* input_name, const std::optional<ConstView>& input) {
    if (input) checks.apart(output, {input_name, *input}, name);
  };
  for (const Argument& operand : {q_, k_, v_}) checks.apart(output, operand, name);
  check("mask", options_.mask);
  check("sinks", options_.sinks);
  check("kv_lengths", options_.kv_lengths);
  check("page_table", options_.page_table);
  check("seed", options_.seed_array);
  check("k_scale", options_.k_scale.per_head);
  check("v_scale", options_.v_scale.per_head);
  if (offsets_ == nullptr) return;
  check("q_offsets", offsets_->q);
  check("kv_offsets", offsets_->kv);
}

AttentionProblem AttentionInputs::problem() const {
  const AttentionOptions& options = options_;
  const ConstView& q = q_.view;
  const ConstView& k = k_.view;
  const std::int64_t keys = capacity();
  const bool is_paged = options.page_table && keys > 0;
  const bool packs_keys = offsets_ != nullptr && !options.page_table;
  const HeadAxes key_axes = packs_keys ? packed_axes : batched_axes;
  const HeadAxes of_sequences{&Heads::batch_stride};
  const int left = clipped_side(options.window.left);
  const int right =
      std::min(clipped_side(options.window.right), options.causal ? 0 : kernels::open_side);
  const auto depth = static_cast<int>(head_size(q));
  const float scale = options.scale.value_or(static_cast<float>(1 / std::sqrt(depth)));
  const Heads key_rows = as_heads(k, key_axes);
  const Heads value_rows = as_heads(v_.view, key_axes);
  return {.device = q.device,
          .batch = sequences(),
          .query_heads = q.shape[1],
          .key_heads = k.shape[1],
          .queries = length_of(q),
          .keys = keys,
          .depth = depth,
          .value_depth = static_cast<int>(head_size(v_.view)),
          .q = as_heads(q, row_axes()),
          .k = key_rows,
          .v = value_rows,
          .mask = keys > 0 ? as_heads(options.mask) : Heads{},
          .sinks = as_heads(options.sinks, {&Heads::head_stride}),
          .lengths = as_heads(options.kv_lengths, of_sequences),
          .page_table =
              is_paged ? as_heads(options.page_table, {&Heads::batch_stride, &Heads::column_stride})
                       : Heads{},
          .q_offsets = offsets_ != nullptr ? as_heads(offsets_->q, of_sequences) : Heads{},
          .kv_offsets =
              packs_keys ? as_heads(offsets_->kv.value_or(offsets_->q), of_sequences) : Heads{},
          .pages = is_paged ? k.shape[0] : 0,
          .page_size = is_paged ? k.shape[2] : 0,
          .k_scales = as_heads(options.k_scale.per_head, {&Heads::head_stride}),
          .v_scales = as_heads(options.v_scale.per_head, {&Heads::head_stride}),
          .v_factor = options.v_scale.factor,
          .values_in_keys = value_rows == key_rows && head_size(v_.view) <= depth,
          .scores = {.scale = scale * options.k_scale.factor,
                     .softcap = options.softcap.value_or(0.0F)},
          .dropout = dropout_of(options),
          .left = left < -right ? -kernels::open_side : left,
          .right = right,
          .precision = options.precision,
          .score_mod = options.score_mod};
}

}  // namespace wootz::detail
