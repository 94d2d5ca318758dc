#pragma once

// PyTorch's operators in terms of Wootz's. Each returns what PyTorch's kernel would, with the same
// strides. It declines whatever that kernel refuses, so that the error stays PyTorch's.

#include "aten/request.h"

namespace wootz::python::aten {

/// `mm` and its relatives, whose overloads show in their arguments.
struct ProductForm {
  int a_rank = 2;
  int b_rank = 2;
  bool adds = false;       ///< The first argument is `c`.
  bool in_place = false;   ///< It is the result too.
  bool activates = false;  ///< ReLU, or GELU if `use_gelu`.
};

nb::object product(Request& request, ProductForm form);
nb::object grouped_product(Request& request);
nb::object scaled_product(Request& request);
nb::object convolution(Request& request);
nb::object convolution_backward(Request& request);

// What `scaled_dot_product_attention` chooses between. Their backward passes need `lse`.
nb::object cpu_attention(Request& request);
nb::object cudnn_attention(Request& request);
nb::object efficient_attention(Request& request);
nb::object flash_attention(Request& request);
nb::object cpu_attention_backward(Request& request);
nb::object cudnn_attention_backward(Request& request);
nb::object efficient_attention_backward(Request& request);
nb::object flash_attention_backward(Request& request);

nb::object packed_attention(Request& request);
nb::object packed_attention_backward(Request& request);

}  // namespace wootz::python::aten
