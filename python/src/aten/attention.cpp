#include "wootz/attention.h"

#include <algorithm>
#include <cmath>

#include "aten/operators.h"

namespace wootz::python::aten {
namespace {

/// What the four operators share: their first three arguments, and how they are computed.
class AttentionCall {
 public:
  struct Options {
    nb::handle mask = {};
    nb::handle dropout = {};
    bool causal = false;
    bool causal_at_end = false;  ///< Else the first query stands at the first key.
    bool needs_lse = true;
    bool is_cudnn = false;
  };

  AttentionCall(Request& request, const Options& options)
      : request_(request),
        q_(request.floats(request.argument(0))),
        k_(request.floats(request.argument(1))),
        v_(request.floats(request.argument(2))) {
    request.require(request.number(options.dropout, 0) == 0, "dropout, which Wootz lacks");
    if (!request.require(operands_agree(), odd_arguments)) return;
    key_count_ = k_.shape[2];
    if (const nb::handle scale = request.keyword("scale"))
      options_.scale = request.number(scale, 1);
    const Setting setting = request.setting(q_.dtype, "matmul");
    options_.precision = setting.precision;
    if (options.mask) set_mask(options);
    if (options.causal) set_causal(options.causal_at_end);
    request.require_speed(Attention{setting, /*heads=*/batch() * heads(), queries(),
                                    /*keys=*/k_.shape[2],
                                    /*head_size=*/std::max(q_.shape[3], v_.shape[3]),
                                    /*shares_keys=*/k_.shape[1] < heads(), options.is_cudnn});
  }

  DType dtype() const { return q_.dtype; }
  std::int64_t batch() const { return q_.shape[0]; }
  std::int64_t heads() const { return q_.shape[1]; }
  std::int64_t queries() const { return q_.shape[2]; }
  std::int64_t keys() const { return key_count_; }
  bool keeps_head_size() const { return q_.shape[3] == v_.shape[3]; }

  nb::object output_like_query() const { return Torch::get().empty_like(request_.argument(0)); }

  nb::object output_with_heads_inside() const {
    const std::int64_t size = v_.shape[3];
    return request_.empty({batch(), heads(), queries(), size},
                          {queries() * heads() * size, size, heads() * size, 1}, dtype());
  }

  nb::object output_in_query_order() const {
    if (keeps_head_size()) return output_like_query();
    const Dims shape{batch(), heads(), queries(), v_.shape[3]};
    std::array<int, 4> order{0, 1, 2, 3};
    std::ranges::stable_sort(order, {}, [&](int axis) {
      return q_.strides[axis] == 0 ? std::numeric_limits<std::int64_t>::max() : q_.strides[axis];
    });
    Dims strides = shape;
    std::int64_t stride = 1;
    for (const int axis : order) strides[axis] = std::exchange(stride, stride * shape[axis]);
    return request_.empty(shape, strides, dtype());
  }

  /// `lse` may be None, or have more than (B, H, Lq) elements.
  bool run(nb::handle output, nb::handle lse) {
    const View out = request_.floats(output);
    if (!lse.is_none()) {
      const View all = request_.floats(lse);
      options_.lse = View{all.data,
                          all.dtype,
                          {batch(), heads(), queries()},
                          {all.strides[0], all.strides[1], all.strides[2]},
                          all.device};
    }
    return request_.run([&](const Context& context) {
      scaled_dot_product_attention(q_, k_, v_, out, options_, context);
    });
  }

 private:
  bool operands_agree() const {
    return std::ranges::all_of(std::array{&q_, &k_, &v_}, [&](const View* x) {
      return x->shape.size() == 4 && x->dtype == q_.dtype && x->shape[0] == q_.shape[0] &&
             x->strides[3] == 1;
    });
  }

  void set_mask(const Options& options) {
    const View mask = request_.floats(options.mask);
    request_.require(!options.causal && (mask.shape.size() == 2 || mask.shape.size() == 4) &&
                         (mask.dtype == dtype() || mask.dtype == DType::float32),
                     odd_arguments);
    // Each of PyTorch's backward kernels has its own `lse` for a row that is wholly masked.
    request_.require(!request_.on_gpu() || !options.needs_lse,
                     "a mask with gradients, whose backward pass needs PyTorch's forward pass");
    options_.mask = mask;
  }

  void set_causal(bool at_end) {
    if (at_end) {
      request_.require(queries() <= keys(), odd_arguments);
    } else if (queries() > keys()) {
      options_.window.right = queries() - keys();
      return;
    } else if (request_.require(v_.shape[2] == keys(), odd_arguments)) {
      k_.shape[2] = v_.shape[2] = queries();
    }
    options_.causal = true;
  }

  Request& request_;
  View q_;
  View k_;
  View v_;
  std::int64_t key_count_ = 0;
  AttentionOptions options_;
};

}  // namespace

nb::object cpu_attention(Request& request) {
  const nb::handle mask = request.keyword("attn_mask");
  AttentionCall call(request,
                     {.mask = mask, .dropout = request.argument(3), .causal = request.flag(4)});
  if (request.reason() != nullptr ||
      !request.require(!request.on_gpu() && call.keeps_head_size(), odd_arguments)) {
    return {};
  }
  const nb::object out = call.output_like_query();
  const nb::object lse =
      request.empty({call.batch(), call.heads(), call.queries()},
                    {call.queries() * call.heads(), 1, call.heads()}, DType::float32);
  if (call.run(out, lse) && mask) {
    // The backward pass subtracts it, and expects 0 for a query that sees no key.
    const View all = request.floats(lse);
    std::ranges::replace(std::span(static_cast<float*>(all.data), element_count(all.shape)),
                         -INFINITY, 0.0F);
  }
  return nb::make_tuple(out, lse);
}

nb::object cudnn_attention(Request& request) {
  const bool needs_lse = request.flag(4);
  AttentionCall call(request, {.mask = request.argument(3),
                               .dropout = request.argument(5),
                               .causal = request.flag(6),
                               .needs_lse = needs_lse,
                               .is_cudnn = true});
  if (!request.require(request.on_gpu() && call.dtype() != DType::float32 && !request.flag(7),
                       odd_arguments)) {
    return {};
  }
  const nb::object out = call.output_in_query_order();
  const nb::object lse =
      needs_lse ? request.empty({call.batch(), call.heads(), call.queries(), 1}, DType::float32)
                : nb::none();
  call.run(out, lse);
  return nb::make_tuple(out, lse, nb::none(), nb::none(), call.queries(), call.keys(),
                        request.empty({}, DType::int64), request.empty({}, DType::int64),
                        nb::none());
}

nb::object efficient_attention(Request& request) {
  const bool needs_lse = request.flag(4);
  AttentionCall call(request, {.mask = request.argument(3),
                               .dropout = request.argument(5),
                               .causal = request.flag(6),
                               .needs_lse = needs_lse});
  if (!request.require(request.on_gpu(), odd_arguments)) return {};
  const nb::object out = call.output_with_heads_inside();
  const std::int64_t padded = needs_lse ? (call.queries() + 31) / 32 * 32 : 0;
  const nb::object lse = request.empty({call.batch(), call.heads(), padded}, DType::float32);
  // The backward pass reads the padding.
  if (padded > call.queries()) lse.attr("fill_")(INFINITY);
  call.run(out, needs_lse ? lse : nb::none());
  const auto unused_seed = [] { return Torch::get().empty({}, {}, DType::int64, Device::cpu()); };
  return nb::make_tuple(out, lse, unused_seed(), unused_seed());
}

nb::object flash_attention(Request& request) {
  AttentionCall call(
      request, {.dropout = request.argument(3), .causal = request.flag(4), .causal_at_end = true});
  if (request.reason() != nullptr ||
      !request.require(request.on_gpu() && call.dtype() != DType::float32 &&
                           call.keeps_head_size() && !request.flag(5),
                       odd_arguments)) {
    return {};
  }
  const nb::object out = call.output_like_query();
  const nb::object lse =
      request.empty({call.batch(), call.heads(), call.queries()}, DType::float32);
  call.run(out, lse);
  return nb::make_tuple(out, lse, nb::none(), nb::none(), call.queries(), call.keys(),
                        request.empty({2}, DType::uint64), request.empty({}, DType::uint64),
                        request.empty({0}, call.dtype()));
}

}  // namespace wootz::python::aten
