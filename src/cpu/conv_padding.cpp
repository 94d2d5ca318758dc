#include "cpu/conv_padding.h"

#include <algorithm>

#include "cpu/kernels.h"
#include "ops/conv_phases.h"

namespace wootz::detail::cpu {
namespace {

/// More taps would make too many pieces.
constexpr Index most_cut_taps = 7;
/// A cut must spare at least this share of the terms.
constexpr double least_spared_share = 0.15;

struct Interval {
  Index begin, end;

  Index size() const { return std::max<Index>(end - begin, 0); }
};

/// Part of an axis.
struct Piece {
  Interval outputs, taps;
};

/// The outputs at which a tap meets a sample. Later taps have earlier outputs.
Interval outputs_of(const ConvAxis& axis, Index tap) {
  const auto first_reaching = [&](Index position) {
    return std::clamp<Index>(ceil_div(position - axis.origin - tap * axis.dilation, axis.stride), 0,
                             axis.output);
  };
  return {first_reaching(0), first_reaching(axis.input)};
}

std::vector<Piece> cut_by_taps(const ConvAxis& axis) {
  std::vector<Piece> pieces;
  pieces.reserve(axis.taps);
  for (Index tap = 0; tap < axis.taps; ++tap)
    pieces.push_back({outputs_of(axis, tap), {tap, tap + 1}});
  return pieces;
}

std::vector<Piece> cut_by_outputs(const ConvAxis& axis) {
  const std::vector<Piece> taps = cut_by_taps(axis);
  std::vector<Piece> pieces;
  for (Index first = 0; first < axis.output; first = pieces.back().outputs.end) {
    Piece piece{{first, axis.output}, {0, 0}};
    for (const auto& [outputs, tap] : taps) {
      if (outputs.begin > first) piece.taps.begin = tap.end;
      if (outputs.end > first) piece.taps.end = tap.end;
      for (const Index edge : {outputs.begin, outputs.end}) {
        if (edge > first) piece.outputs.end = std::min(piece.outputs.end, edge);
      }
    }
    pieces.push_back(piece);
  }
  return pieces;
}

ConvProblem narrowed(ConvProblem problem, int i, const Piece& piece) {
  ConvAxis& axis = problem.axes[i];
  axis.output = piece.outputs.size();
  axis.taps = piece.taps.size();
  if (axis.output == 0) problem.batch = 0;
  if (axis.output > 0) move(problem.out, piece.outputs.begin * axis.out_stride);
  if (axis.taps == 0) return without_terms(problem);
  axis.origin += piece.outputs.begin * axis.stride + piece.taps.begin * axis.dilation;
  move(problem.weight, piece.taps.begin * axis.weight_stride);
  return problem;
}

/// Cuts each axis where that pays. `pays` gets the share of the terms that is spared, and how often
/// the pieces take each tap.
template <class Pays>
std::vector<ConvProblem> cut_axes(const ConvProblem& whole,
                                  std::vector<Piece> (*cut)(const ConvAxis&), const Pays& pays) {
  std::vector<ConvProblem> problems{whole};
  for (int i = 0; i < 3 && whole.has_terms(); ++i) {
    const ConvAxis& axis = whole.axes[i];
    if (!is_padded(axis) || axis.taps > most_cut_taps) continue;
    const std::vector<Piece> pieces = cut(axis);
    double spared = 1;
    double repeats = 0;
    for (const Piece& piece : pieces) {
      spared -= 1.0 * piece.outputs.size() * piece.taps.size() / axis.output / axis.taps;
      repeats += 1.0 * piece.taps.size() / axis.taps;
    }
    // A cut of the innermost axis also shortens every run of pixels.
    if (spared < (i == 2 ? 1.5 : 1) * least_spared_share) continue;
    std::vector<ConvProblem> finer;
    for (const ConvProblem& problem : problems) {
      if (!problem.has_terms() || !pays(problem, spared, repeats)) {
        finer.push_back(problem);
        continue;
      }
      for (const Piece& piece : pieces) finer.push_back(narrowed(problem, i, piece));
    }
    problems = std::move(finer);
  }
  return problems;
}

}  // namespace

std::vector<ConvProblem> regions_without_padding(const ConvProblem& phase) {
  // Each region copies and packs its taps, which takes as long as multiplying that many pixels.
  constexpr double copy_pixels = 30;
  constexpr double pack_pixels = 15;
  return cut_axes(
      phase, cut_by_outputs, [](const ConvProblem& problem, double spared, double repeats) {
        return spared * problem.pixels() + pack_pixels > repeats * (copy_pixels + pack_pixels);
      });
}

std::vector<ConvProblem> taps_without_padding(const WeightGradientProblem& problem) {
  // Each piece packs the result's gradient again, which a few steps do not pay for.
  constexpr double least_spared_steps = 64;
  return cut_axes(problem, cut_by_taps, [](const ConvProblem& part, double spared, double) {
    return spared * part.taps() * part.channels >= least_spared_steps;
  });
}

}  // namespace wootz::detail::cpu
