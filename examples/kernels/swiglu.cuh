// out = silu(x @ gate^T) * (x @ up^T). It follows gemm.cuh. A box of the weights has 128 rows of
// `gate` and then the same rows of `up`, so each thread gets both sums of its results.

WOOTZ_DEVICE void swiglu(Map x, Map weights, int m, int n, int k, Map out) {
  multiply<128>(x, weights, m, n, k, out, [](MMA::Sums& sums, int column) {
    const auto gated = [](float gate, float up) {
      return __fdividef(gate, 1.0F + __expf(-gate)) * up;
    };
    tile::MMATile<float, 16, 64> results;
    results.for_each_block([&](int i, int j) {
      const tile::Pair<float> gate = sums.pairs[i][column / 8 + j];
      const tile::Pair<float> up = sums.pairs[i][(128 + column) / 8 + j];
      results.pairs[i][j] = {gated(gate.x, up.x), gated(gate.y, up.y)};
    });
    return results;
  });
}
