#include "cpu/depthwise_gradient.h"

#include <functional>

#include "cpu/conv_operands.h"
#include "cpu/depthwise_tiles.h"
#include "cpu/scheduler.h"
#include "cpu/threads.h"

namespace wootz::detail::cpu {
namespace {

/// A task sums a fixed part of the tiles for a few vectors, and the parts are added in order.
class DepthwiseGradient {
 public:
  DepthwiseGradient(const ConvProblem& problem, const Machine& machine)
      : kernels_(*machine.isa.kernels),
        tiles_(problem, kernels_,
               reads_in_place(problem) && problem.input.dtype == problem.out.dtype, machine),
        d_out_(with_out_as_input(problem), tiles_),
        steps_(nest_of(steps_by_taps(problem))),
        filters_(nest_of(all_filters(problem))),
        d_weight_{problem.weight.data, problem.weight.dtype} {}

  Index words() const {
    return tiles_.workers() * worker_words_ + parts_ * tiles_.vectors() * vector_words_ +
           line_words;
  }

  void run(float* memory) const {
    float* const sums = memory + tiles_.workers() * worker_words_;
    parallel_for(parts_ * bundles_, tiles_.workers(), 1, [&](Index task, int worker) {
      sum_part(task / bundles_, task % bundles_, memory + worker * worker_words_, sums);
    });
    parallel_for(tiles_.vectors(), tiles_.workers(),
                 [&](Index vector, int /*worker*/) { join(vector, sums); });
  }

 private:
  float* sums_at(float* sums, Index part, Index vector) const {
    return sums + (part * tiles_.vectors() + vector) * vector_words_;
  }

  void sum_part(Index part, Index bundle, float* staged, float* sums) const {
    const Index first = bundle * bundle_slices_;
    const Index slices = std::min(bundle_slices_, tiles_.slices() - first);
    const auto sums_of = [&](Index slice) {
      return sums_at(sums, part, std::min(slice * tiles_.slice_vectors(), tiles_.vectors()));
    };
    std::fill(sums_of(first), sums_of(first + slices), 0.0F);
    const Index end = (part + 1) * tiles_.count() / parts_ * slices;
    for (Index i = part * tiles_.count() / parts_ * slices; i < end; ++i) {
      const Index slice = first + i % slices;
      const DepthwiseTile tile = tiles_.tile(i / slices, slice);
      const DepthwiseSource input{tiles_.layout(), tile, staged};
      if (tiles_.is_in_place()) {
        kernels_.depthwise->add_gradient_in_place(input, sums_of(slice));
        continue;
      }
      const Index next = std::min(i + 1, end - 1);
      kernels_.depthwise->add_gradient(
          input, {d_out_.layout(), d_out_.tile(i / slices, slice), staged + staged_words_},
          tiles_.tile(next / slices, first + next % slices), sums_of(slice));
    }
  }

  void join(Index vector, float* sums) const {
    const Accumulators total{sums_at(sums, 0, vector), kernels_.lanes};
    for (Index part = 1; part < parts_; ++part) {
      std::transform(total.data, total.data + vector_words_, sums_at(sums, part, vector),
                     total.data, std::plus());
    }
    const ConvTile place{
        .rows = &steps_, .columns = &filters_, .first_column = tiles_.first_filter(vector)};
    const Tile tile{.m = tiles_.filter_words(),
                    .n = tiles_.filters_in(vector),
                    .epilogue = {d_weight_},
                    .conv = &place};
    for (Index row = 0; row < tile.m; row += strip_rows) {
      kernels_.finish_rows(tile, row, std::min(strip_rows, tile.m - row), total.at(row, 0));
    }
  }

  const Kernels& kernels_;
  DepthwiseTiles tiles_;
  DepthwiseTiles d_out_;
  Nest steps_;
  Nest filters_;
  Block d_weight_;
  Index wanted_tasks_ = tiles_.workers() > 1 ? 4 * tiles_.workers() : 1;
  /// Neighbouring vectors share cache lines, so a task takes several where it can.
  Index bundle_slices_ = std::clamp<Index>(tiles_.count() * tiles_.slices() / wanted_tasks_, 1,
                                           tiles_.is_in_place() ? 1 : 4);
  Index bundles_ = ceil_div(tiles_.slices(), bundle_slices_);
  Index parts_ = std::min(tiles_.count(), ceil_div(wanted_tasks_, bundles_));
  Index vector_words_ = tiles_.filter_words() * kernels_.lanes;
  Index staged_words_ = tiles_.staged_words();
  Index worker_words_ = staged_words_ + d_out_.staged_words();
};

}  // namespace

bool has_narrow_groups(const WeightGradientProblem& problem, const Machine& machine) {
  return fits_vectors(problem, *machine.isa.kernels);
}

void add_depthwise(Passes& passes, const WeightGradientProblem& problem, const Machine& machine) {
  const auto& gradient = passes.make<DepthwiseGradient>(with_long_rows(problem), machine);
  passes.add(gradient.words(), [&gradient](float* memory) { gradient.run(memory); });
}

}  // namespace wootz::detail::cpu
