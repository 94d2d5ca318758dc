#include "operators/float32_contract.h"

#include <cfloat>
#include <cmath>

#include "check.h"

namespace wootz::test {
namespace {

using Values = std::vector<double>;

// More than a tile, or no plan would repack the operands into pieces.
constexpr Index side = 132;

Values draw(Index k, const std::function<double()>& value) {
  Values values(side * k);
  for (double& each : values) each = static_cast<float>(value());
  return values;
}

/// Both operands have K along their rows. Only every `step`th result is compared.
void check_contract(const FindRunners& find, const Values& a, const Values& b, Index step = 1) {
  const Index k = std::ssize(a) / side;
  struct Reference {
    double exact = 0;
    double magnitude = 0;
    float loop = 0;
  };
  std::vector<Reference> references;
  double allowed = 0x1p-21;
  for (Index index = 0; index < side * side; index += step) {
    auto& [exact, magnitude, loop] = references.emplace_back();
    for (Index i = 0; i < k; ++i) {
      const double x = a[index / side * k + i];
      const double y = b[index % side * k + i];
      exact += x * y;
      magnitude += std::abs(x * y);
      loop = std::fma(static_cast<float>(x), static_cast<float>(y), loop);
    }
    if (std::isfinite(loop)) allowed = std::max(allowed, 2 * std::abs(loop - exact) / magnitude);
  }

  const Array a_array({DType::float32, {side, k}}, a);
  const Array b_array({DType::float32, {side, k}}, b);
  ConstView b_view = b_array;
  b_view.shape = {k, side};
  b_view.strides = {1, k};
  Array out({DType::float32, {side, side}, {}, 64});
  for (const auto& [name, run] : find(a_array, b_view, out)) {
    out.set({});
    run(nullptr, a_array, b_view, out, {});
    const Values results = out.values();
    for (Index index = 0; index < side * side; index += step) {
      const auto [exact, magnitude, loop] = references[index / step];
      const double result = results[index];
      if (std::isnan(loop) ? std::isnan(result) : result == loop) continue;
      if (std::isfinite(loop) && std::abs(result - exact) <= allowed * magnitude) continue;
      fail(name + ", K = " + std::to_string(k) + ": element " + std::to_string(index) +
           " is off by " + std::to_string(std::abs(result - exact) / magnitude / allowed) +
           " of its bound");
    }
  }
}

}  // namespace

void check_short_and_long_float32_sums(const FindRunners& find) {
  Random random(1);
  const auto any = [&] { return random.real(); };
  for (const Index k : {4, 100}) check_contract(find, draw(k, any), draw(k, any));
  // Terms of one sign show a bias in rounding.
  const auto positive = [&] { return std::abs(random.real()); };
  check_contract(find, draw(65'536, positive), draw(65'536, positive), 97);
  // The loop does not round where a term is zero.
  for (const Index gap : {32, 64}) {
    Index place = 0;
    const auto sparse = [&] { return place++ % gap == 0 ? positive() : 0.0; };
    check_contract(find, draw(8 * gap, sparse), draw(8 * gap, positive));
  }
}

void check_widely_spread_float32_magnitudes(const FindRunners& find) {
  Random random(2);
  const auto around = [&](int low, int high) {
    return draw(200, [&] {
      return std::ldexp(1.5 + random.real() / 2, static_cast<int>(random.between(low, high))) *
             random.pick({-1, 1});
    });
  };
  check_contract(find, around(-55, 55), around(-55, 55));
  check_contract(find, around(-125, -110), around(110, 126));
  // On either side of where the last bits of a value, or of a term, become subnormal.
  for (int low = -116; low < -98; low += 3)
    check_contract(find, around(low, low), around(20, 20), 7);
  for (int low = -60; low < -45; low += 2)
    check_contract(find, around(low, low), around(low, low), 7);
}

void check_float32_infinities_nans_and_extremes(const FindRunners& find) {
  Random random(3);
  constexpr Index k = 100;
  const auto sometimes = [&](std::initializer_list<double> special) {
    return draw(k, [&] { return random.one_in(2 * k) ? random.pick(special) : random.real(); });
  };
  const auto special = {double{INFINITY}, double{-INFINITY}, double{NAN}, 0.0, 0.0, 1.0};
  check_contract(find, sometimes(special), sometimes(special));
  check_contract(find, sometimes({FLT_MAX, -FLT_MAX}),
                 draw(k, [&] { return random.real() / 1024; }));
}

}  // namespace wootz::test
