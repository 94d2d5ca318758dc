// The CPU's ways for batches of tiny matrices, and for operands that have gaps along both axes.

#include "check.h"
#include "operators/gemm_case.h"

namespace wootz::test {
namespace {

void require_cpu() {
  if (on_gpu()) throw Skip("its cases aim at branches of the CPU back end");
}

/// Multiplies all strides of a matrix by `step`.
void space_out(Layout& matrix, Index step) {
  if (matrix.strides.empty()) matrix.strides = row_major_strides(matrix.shape);
  for (int axis = 0; axis < matrix.strides.size(); ++axis) matrix.strides[axis] *= step;
}

// Batches end inside a vector of matrices, and sides on either side of a vector of elements.
TEST(tiny_matrices_match_in_every_order) {
  require_cpu();
  Random random(0);
  for (const GemmSize& size : {GemmSize{2, 2, 2, {131}},
                               {1, 1, 16, {70}},
                               {5, 7, 3, {2, 49}},
                               {9, 6, 11, {37}},
                               {16, 16, 16, {9}},
                               {32, 1, 19, {33}},
                               {17, 32, 31, {5}},
                               {25, 23, 32, {2, 3}}}) {
    for (const char* order : {"NN", "NT", "TN", "TT"}) {
      for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16})
        check_case(random, dense_case(size, dtype, order));
    }
    for (int i = 0; i < 10; ++i) check_case(random, random_case(random, size));
  }
}

TEST(operands_with_gaps_along_both_axes_match) {
  require_cpu();
  Random random(0);
  for (const GemmSize& size :
       {GemmSize{1, 37, 1100}, {7, 18, 530}, {35, 67, 70}, {4, 5, 6, {40}}}) {
    for (const char* order : {"NN", "NT", "TN"}) {
      for (const Index step : {2, 5, -1, -2}) {
        GemmCase call =
            dense_case(size, random.pick({DType::float32, DType::float16, DType::bfloat16}), order);
        for (Layout* matrix : {&call.a, &call.b, &call.out}) space_out(*matrix, step);
        check_case(random, call);
      }
    }
  }
}

}  // namespace
}  // namespace wootz::test
