#include "ops/attention.h"

#include <cmath>

#include "ops/broadcast.h"
#include "ops/device_code.h"
#include "ops/product.h"

namespace wootz {
namespace detail {
namespace {

constexpr const char* attention_name = "scaled_dot_product_attention";
constexpr std::int64_t largest_head = 576;
constexpr std::int64_t length_limit = kernels::open_side;

using HeadAxes = std::initializer_list<std::int64_t Heads::*>;
constexpr HeadAxes all_head_axes{&Heads::batch_stride, &Heads::head_stride, &Heads::row_stride,
                                 &Heads::column_stride};
constexpr HeadAxes lse_axes{&Heads::batch_stride, &Heads::head_stride, &Heads::row_stride};

/// Broadcasts the view to `axes`.
Heads as_heads(const ConstView& view, HeadAxes axes = all_head_axes) {
  Heads heads{const_cast<void*>(view.data), view.dtype};
  const Dims strides = broadcast_strides(strides_of(view), static_cast<int>(axes.size()));
  for (int i = 0; i < strides.size(); ++i) heads.*axes.begin()[i] = strides[i];
  return heads;
}

template <class AnyView>
Heads as_heads(const std::optional<AnyView>& view, HeadAxes axes = all_head_axes) {
  return view ? as_heads(*view, axes) : Heads{};
}

Dims lse_shape(const Dims& result) { return {result[0], result[1], result[2]}; }

[[noreturn]] void refuse_shape(const Checks& checks, const Argument& array,
                               const std::string& advice) {
  checks.fail(array.name + (" has shape " + to_string(array.view.shape)) + "; " + advice);
}

void check_axes(const Checks& checks, const Argument& array, int rank, const char* axes) {
  if (array.view.shape.size() == rank) return;
  refuse_shape(checks, array, "it needs " + std::to_string(rank) + " axes, " + axes);
}

void check_shape(const Checks& checks, const Argument& array, const Dims& shape, const char* why) {
  if (array.view.shape == shape) return;
  refuse_shape(checks, array, "it must have shape " + to_string(shape) + ", " + why);
}

void check_lse_type(const Checks& checks, const Argument& lse) {
  if (lse.view.dtype == DType::float32) return;
  checks.fail<TypeError>(lse.name + (" has type " + std::string(to_string(lse.view.dtype))) +
                         "; it must be float32");
}

void check_operands(const Checks& checks, const Argument& q, const Argument& k, const Argument& v,
                    bool is_paged) {
  checks.float_arrays({q, k, v});
  check_axes(checks, q, 4, "(B, Hq, Lq, D)");
  check_axes(checks, k, 4, is_paged ? "(pages, Hkv, page_size, D)" : "(B, Hkv, Lk, D)");
  check_axes(checks, v, 4, is_paged ? "(pages, Hkv, page_size, Dv)" : "(B, Hkv, Lk, Dv)");
  const auto require = [&](bool holds, const Argument& x, const Argument& y, const char* rule) {
    if (!holds) checks.fail(describe_shapes(x, y) + "; " + rule);
  };
  const Dims& queries = q.view.shape;
  const Dims& keys = k.view.shape;
  require(is_paged || queries[0] == keys[0], q, k, "their batch sizes (axis 0) must match");
  require(keys[1] == 0 ? queries[1] == 0 : queries[1] % keys[1] == 0, q, k,
          "the heads of q (axis 1) must be a multiple of those of k");
  require(queries[3] == keys[3], q, k, "their head sizes (axis 3) must match");
  require(lse_shape(keys) == lse_shape(v.view.shape), k, v, "their first three axes must match");
  for (const Argument& array : {q, v}) {
    if (array.view.shape[3] >= 1 && array.view.shape[3] <= largest_head) continue;
    refuse_shape(checks, array,
                 "its head size (axis 3) must be from 1 to " + std::to_string(largest_head));
  }
  for (const Argument& array : {q, k}) {
    if (array.view.shape[2] < length_limit) continue;
    refuse_shape(checks, array, "its length (axis 2) must be below 2^30");
  }
}

/// Returns how many keys a sequence can have.
std::int64_t check_cache(const Checks& checks, const ConstView& q, const ConstView& k,
                         const AttentionOptions& options) {
  if (options.kv_lengths) {
    const Argument lengths{"kv_lengths", *options.kv_lengths};
    checks.integer_array(lengths, {"q", q});
    check_shape(checks, lengths, {q.shape[0]}, "a length for each sequence");
  }
  if (!options.page_table) return k.shape[2];
  if (!options.kv_lengths) checks.fail("page_table needs kv_lengths; pass each sequence's length");
  const Argument table{"page_table", *options.page_table};
  checks.integer_array(table, {"q", q});
  check_axes(checks, table, 2, "(B, max_pages)");
  const std::int64_t max_pages = table.view.shape[1];
  check_shape(checks, table, {q.shape[0], max_pages}, "a row for each sequence");
  if (k.shape[2] > 0 && max_pages > (length_limit - 1) / k.shape[2]) {
    checks.fail(describe_shapes(table, {"k", k}) +
                "; the capacity, max_pages * page_size, must be below 2^30");
  }
  return max_pages * k.shape[2];
}

void check_mask(const Checks& checks, const Argument& mask, const ConstView& q, std::int64_t keys) {
  checks.type(mask, mask.view.dtype == DType::boolean || is_operand(mask.view.dtype),
              "bool, or to float32, float16 or bfloat16 to add it");
  checks.any_array(mask, {"q", q});
  const Dims scores{q.shape[0], q.shape[1], q.shape[2], keys};
  if (broadcast_shapes(mask.view.shape, scores) == scores) return;
  refuse_shape(checks, mask, "it must broadcast to (B, Hq, Lq, Lk), which is " + to_string(scores));
}

/// Returns the capacity.
std::int64_t check_attention_inputs(const Checks& checks, const ConstView& q, const ConstView& k,
                                    const ConstView& v, const AttentionOptions& options) {
  check_operands(checks, {"q", q}, {"k", k}, {"v", v}, options.page_table.has_value());
  const std::int64_t keys = check_cache(checks, q, k, options);
  if (options.mask) check_mask(checks, {"mask", *options.mask}, q, keys);
  if (options.sinks) {
    const Argument sinks{"sinks", *options.sinks};
    checks.float_arrays({{"q", q}, sinks});
    check_shape(checks, sinks, {q.shape[1]}, "a logit for each head of q");
  }
  if (options.scale && !std::isfinite(*options.scale)) {
    checks.fail("scale is " + std::to_string(*options.scale) + "; it must be finite in float32");
  }
  if (options.softcap && !(std::isnormal(*options.softcap) && *options.softcap > 0)) {
    checks.fail("softcap is " + std::to_string(*options.softcap) +
                "; it must be positive and finite in float32, or omitted");
  }
  checks.option(options.precision);
  return keys;
}

Dims attention_shape(const Checks& checks, const ConstView& q, const ConstView& v) {
  const Dims shape{q.shape[0], q.shape[1], q.shape[2], v.shape[3]};
  checks.size("the result", shape);
  return shape;
}

/// A checked result, and its lse if that is wanted.
class Outputs {
 public:
  Outputs(const Checks& checks, const View& out, const std::optional<View>& lse, const Dims& shape,
          const Argument& input)
      : checks_(checks), out_(out), lse_(lse) {
    checks.output(out_, shape, input);
    if (!lse_) return;
    check_lse_type(checks, {"lse", *lse_});
    check_shape(checks, {"lse", *lse_}, lse_shape(shape), "a value for each query");
    checks.output(*lse_, lse_->shape, input, "lse");
    checks.apart(out_, {"lse", *lse_});
  }

  void check_apart(const char* name, const ConstView& input) const {
    checks_.apart(out_, {name, input});
    if (lse_) checks_.apart(*lse_, {name, input}, "lse");
  }
  void check_apart(const char* name, const std::optional<ConstView>& input) const {
    if (input) check_apart(name, *input);
  }

 private:
  const Checks& checks_;
  ConstView out_;
  std::optional<ConstView> lse_;
};

int clipped_side(std::optional<std::int64_t> side) {
  constexpr std::int64_t open = kernels::open_side;
  return static_cast<int>(std::clamp(side.value_or(open), -open, open));
}

std::string part_name(const char* sequence, std::size_t index) {
  return std::string(sequence) + "[" + std::to_string(index) + "]";
}

Dims check_parts(const Checks& checks, std::span<const AttentionPart> parts) {
  if (parts.empty()) checks.fail("there are no parts; pass at least one output and its lse");
  const Argument first{"outputs[0]", parts[0].output};
  check_axes(checks, first, 4, "(B, H, Lq, Dv)");
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const std::string names[] = {part_name("outputs", i), part_name("lses", i)};
    const Argument output{names[0].c_str(), parts[i].output};
    const Argument lse{names[1].c_str(), parts[i].lse};
    check_lse_type(checks, lse);
    checks.float_arrays({first, output, lse});
    check_shape(checks, output, first.view.shape, "that of outputs[0]");
    check_shape(checks, lse, lse_shape(first.view.shape), "a value for each query");
  }
  if (first.view.shape[3] == 0) refuse_shape(checks, first, "its head size (axis 3) must not be 0");
  return first.view.shape;
}

}  // namespace

std::optional<AttentionProblem> attention_problem(const ConstView& q, const ConstView& k,
                                                  const ConstView& v, const View& out,
                                                  const AttentionOptions& options) {
  const Checks checks(attention_name);
  const std::int64_t keys = check_attention_inputs(checks, q, k, v, options);
  const Outputs outputs(checks, out, options.lse, attention_shape(checks, q, v), {"q", q});
  outputs.check_apart("q", q);
  outputs.check_apart("k", k);
  outputs.check_apart("v", v);
  outputs.check_apart("mask", options.mask);
  outputs.check_apart("sinks", options.sinks);
  outputs.check_apart("kv_lengths", options.kv_lengths);
  outputs.check_apart("page_table", options.page_table);
  if (options.score_mod != nullptr) {
    check_function(checks, "score_mod", *options.score_mod, score_variables, {"q", q},
                   {out, options.lse.value_or(out)});
  }
  if (element_count(out.shape) == 0) return std::nullopt;

  const bool is_paged = options.page_table && keys > 0;
  const int left = clipped_side(options.window.left);
  const int right =
      std::min(clipped_side(options.window.right), options.causal ? 0 : kernels::open_side);
  const auto depth = static_cast<int>(q.shape[3]);
  return AttentionProblem{
      .device = q.device,
      .batch = q.shape[0],
      .query_heads = q.shape[1],
      .key_heads = k.shape[1],
      .queries = q.shape[2],
      .keys = keys,
      .depth = depth,
      .value_depth = static_cast<int>(v.shape[3]),
      .q = as_heads(q),
      .k = as_heads(k),
      .v = as_heads(v),
      .out = as_heads(out),
      .lse = as_heads(options.lse, lse_axes),
      .mask = keys > 0 ? as_heads(options.mask) : Heads{},
      .sinks = as_heads(options.sinks, {&Heads::head_stride}),
      .lengths = as_heads(options.kv_lengths, {&Heads::batch_stride}),
      .page_table =
          is_paged ? as_heads(options.page_table, {&Heads::batch_stride, &Heads::column_stride})
                   : Heads{},
      .pages = is_paged ? k.shape[0] : 0,
      .page_size = is_paged ? k.shape[2] : 0,
      .scores = {.scale = options.scale.value_or(static_cast<float>(1 / std::sqrt(depth))),
                 .softcap = options.softcap.value_or(0.0F)},
      .left = left < -right ? -kernels::open_side : left,
      .right = right,
      .precision = options.precision,
      .score_mod = options.score_mod};
}

std::optional<MergeProblem> merge_problem(std::span<const AttentionPart> parts, const View& out,
                                          const MergeAttentionOptions& options) {
  const Checks checks("merge_attention");
  const Dims shape = check_parts(checks, parts);
  const Outputs outputs(checks, out, options.lse, shape, {"outputs[0]", parts[0].output});
  MergeProblem problem{.device = out.device,
                       .batch = shape[0],
                       .heads = shape[1],
                       .queries = shape[2],
                       .value_depth = shape[3],
                       .out = as_heads(out),
                       .lse = as_heads(options.lse, lse_axes)};
  for (std::size_t i = 0; i < parts.size(); ++i) {
    outputs.check_apart(part_name("outputs", i).c_str(), parts[i].output);
    outputs.check_apart(part_name("lses", i).c_str(), parts[i].lse);
    problem.parts.push_back({as_heads(parts[i].output), as_heads(parts[i].lse, lse_axes)});
  }
  if (element_count(shape) == 0) return std::nullopt;
  return problem;
}

}  // namespace detail

Dims scaled_dot_product_attention_shape(const ConstView& q, const ConstView& k, const ConstView& v,
                                        const AttentionOptions& options) {
  const detail::Checks checks(detail::attention_name);
  detail::check_attention_inputs(checks, q, k, v, options);
  return detail::attention_shape(checks, q, v);
}

Dims merge_attention_shape(std::span<const AttentionPart> parts) {
  return detail::check_parts(detail::Checks("merge_attention"), parts);
}

}  // namespace wootz
