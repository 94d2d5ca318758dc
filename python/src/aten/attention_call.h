#pragma once

#include <algorithm>
#include <cmath>

#include "aten/request.h"
#include "wootz/attention.h"

namespace wootz::python::aten {

/// Either pass may have to run PyTorch's kernel, which would drop other probabilities.
inline constexpr Reason pytorchs_dropout = "dropout, which must be PyTorch's own in both passes";

/// What the four operators and their backward passes share: Q, K, V, and how they are computed.
class AttentionCall {
 public:
  struct Options {
    nb::handle mask = {};
    nb::handle dropout = {};
    bool causal = false;
    bool causal_at_end = false;  ///< Else the first query stands at the first key.
    bool needs_lse = true;
    bool is_cudnn = false;
    bool is_backward = false;  ///< Then the result's gradient comes before Q.
  };

  AttentionCall(Request& request, const Options& options)
      : request_(request),
        first_(options.is_backward ? 1 : 0),
        q_(request.floats(request.argument(first_))),
        k_(request.floats(request.argument(first_ + 1))),
        v_(request.floats(request.argument(first_ + 2))) {
    request.require(request.number(options.dropout, 0) == 0, pytorchs_dropout);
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
                                    /*shares_keys=*/k_.shape[1] < heads(), options.is_cudnn,
                                    options.is_backward});
  }

  DType dtype() const { return q_.dtype; }
  std::int64_t batch() const { return q_.shape[0]; }
  std::int64_t heads() const { return q_.shape[1]; }
  std::int64_t queries() const { return q_.shape[2]; }
  std::int64_t keys() const { return key_count_; }
  bool keeps_head_size() const { return q_.shape[3] == v_.shape[3]; }

  nb::object output_like_query() const { return Torch::get().empty_like(request_.argument(0)); }

  nb::object output_with_heads_inside() const {
    return with_heads_inside({batch(), heads(), queries(), v_.shape[3]});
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
    if (!lse.is_none()) options_.lse = lse_in(lse);
    return request_.run([&](const Context& context) {
      scaled_dot_product_attention(q_, k_, v_, out, options_, context);
    });
  }

  /// The gradients of Q, K and V, with `heads_inside` or else in their operands' order.
  nb::list differentiate(nb::handle output, nb::handle lse, bool heads_inside) {
    nb::list found;
    const AttentionResults results{request_.floats(output), lse_in(lse),
                                   request_.readable_gradient(request_.argument(0))};
    if (!request_.require(results.d_out.dtype == dtype(), odd_arguments)) return found;
    std::array<View, 3> views;
    for (std::size_t i = 0; i < views.size(); ++i) {
      const nb::handle operand = request_.argument(first_ + i);
      const nb::object gradient = heads_inside ? with_heads_inside(request_.floats(operand).shape)
                                               : Torch::get().empty_like(operand);
      // The keys after the last query were left out.
      if (i > 0 && k_.shape[2] < keys()) gradient.attr("zero_")();
      views.at(i) = request_.floats(gradient);
      if (i > 0 && request_.reason() == nullptr) views.at(i).shape[2] = k_.shape[2];
      found.append(gradient);
    }
    const AttentionGradients gradients{.q = views[0],
                                       .k = views[1],
                                       .v = views[2],
                                       .deterministic = Torch::get().is_deterministic()};
    request_.run([&](const Context& context) {
      scaled_dot_product_attention_backward(q_, k_, v_, results, gradients, options_, context);
    });
    return found;
  }

 private:
  nb::object with_heads_inside(const Dims& shape) const {
    const std::int64_t row = shape[1] * shape[3];
    return request_.empty(shape, {shape[2] * row, shape[3], row, 1}, dtype());
  }

  View lse_in(nb::handle tensor) const {
    const View all = request_.floats(tensor);
    const bool covers = all.shape.size() >= 3 && all.shape[0] == batch() &&
                        all.shape[1] == heads() && all.shape[2] >= queries();
    if (!request_.require(covers, odd_arguments)) return {};
    return {all.data,
            all.dtype,
            {batch(), heads(), queries()},
            {all.strides[0], all.strides[1], all.strides[2]},
            all.device};
  }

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
    // Each of PyTorch's GPU kernels has its own `lse` for a row that is wholly masked.
    request_.require(!request_.on_gpu() || !options.needs_lse,
                     "a mask with gradients, whose two passes must both be PyTorch's");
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
  std::size_t first_;
  View q_;
  View k_;
  View v_;
  std::int64_t key_count_ = 0;
  AttentionOptions options_;
};

}  // namespace wootz::python::aten
