#include "tile/scaffold.cuh"
#include "wootz/tile/online_softmax.cuh"

/// Takes the rows of `a` in `Steps` blocks. `out` gets their softmax, and `b` its log-sum-exp.
template <int Rows, int Columns, int Steps, bool FoldsScale, int Slack = 0>
WOOTZ_DEVICE void softmax(const Arguments& arguments) {
  OnlineSoftmax<Rows, FoldsScale, Slack> online(FoldsScale ? 0.5F : 1.0F);
  MMATile<float, Rows, Columns* Steps> weights = {};
  const auto all = read_registers<float, Rows, Columns * Steps>(arguments.a);
#pragma unroll
  for (int step = 0; step < Steps; ++step) {
    auto scores = all.template part<Rows, Columns>(0, step * Columns);
    weights.row_apply(online.update(scores), [](float x, float factor) { return x * factor; });
    weights.set_part(0, step * Columns, scores);
  }
  RowValues<Rows> totals;
#pragma unroll
  for (int i = 0; i < Rows / 8; ++i) {
    totals.values[i] = online.total(i);
    element<float>(arguments.b, 0, 8 * i + lane_row(), 0) = online.most(i) + logf(totals.values[i]);
  }
  weights.row_apply(totals, [](float x, float total) { return x / total; });
  write_registers(weights, arguments.out);
}

KERNEL(softmax, 16, 24, 3, true)
KERNEL(softmax, 32, 8, 4, false)
KERNEL(softmax, 16, 8, 9, true, 1)
KERNEL(softmax, 16, 8, 9, false, 3)
