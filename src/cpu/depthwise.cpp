#include "cpu/depthwise.h"

#include <functional>

#include "cpu/conv_operands.h"
#include "cpu/depthwise_tiles.h"
#include "cpu/scheduler.h"
#include "cpu/threads.h"

namespace wootz::detail::cpu {
namespace {

const Kernels& depthwise_kernels_for(const ConvProblem& problem, const Machine& machine) {
  const Kernels& fastest = machine.kernels_for(problem.input.dtype, problem.weight.dtype);
  // A word must not hold channels of two groups.
  return problem.channels % fastest.word_depth == 0 ? fastest : *machine.isa.kernels;
}

bool fits_vectors(const ConvProblem& problem, const Kernels& kernels) {
  return problem.groups > 1 && problem.has_terms() && groups_per_vector(problem, kernels) > 0;
}

Axes all_filters(const ConvProblem& problem) {
  return {{problem.groups, problem.filters},
          {problem.weight_group_stride, problem.weight.outer_stride}};
}

void convolve_tiles(const DepthwiseTiles& tiles, const Block& filters, const Kernels& kernels,
                    float* memory) {
  const int workers = tiles.workers();
  const Index vectors = tiles.vectors();
  const Index vector_words = tiles.filter_words() * kernels.lanes;
  const Index staged_words = tiles.staged_words();
  float* const packed = memory + workers * staged_words;
  parallel_for(vectors, workers, [&](Index vector, int /*worker*/) {
    kernels.depthwise->pack_filters(
        filters.at(tiles.first_filter(vector), 0), tiles.filters_in(vector),
        tiles.filter_words() * kernels.word_depth, packed + vector * vector_words);
  });
  // Neighbouring vectors share cache lines, so a worker takes several where it can.
  const Index tasks = tiles.count() * vectors;
  const Index chunk = tiles.count() >= 4 * workers ? vectors : 2;
  const auto tile_of = [&](Index task) {
    const Index vector = take_coordinate(task, vectors);
    DepthwiseTile tile = tiles.tile(task, vector);
    tile.packed_filters = packed + vector * vector_words;
    return tile;
  };
  parallel_for(tasks, workers, round_up(ceil_div(tasks, Index{32} * workers), chunk),
               [&](Index task, int worker) {
                 kernels.depthwise->convolve(
                     {tiles.layout(), tile_of(task), memory + worker * staged_words},
                     tile_of(std::min(task + 1, tasks - 1)));
               });
}

/// A task sums a fixed part of the tiles for a few vectors, and the parts are added in order.
class DepthwiseGradient {
 public:
  DepthwiseGradient(const ConvProblem& problem, const Machine& machine)
      : kernels_(*machine.isa.kernels),
        tiles_(problem, kernels_, machine),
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
    return sums + (vector * parts_ + part) * vector_words_;
  }

  void sum_part(Index part, Index bundle, float* staged, float* sums) const {
    const Index first = bundle * bundle_vectors_;
    const Index vectors = std::min(bundle_vectors_, tiles_.vectors() - first);
    for (Index i = 0; i < vectors; ++i)
      std::fill_n(sums_at(sums, part, first + i), vector_words_, 0.0F);
    const Index end = (part + 1) * tiles_.count() / parts_ * vectors;
    for (Index i = part * tiles_.count() / parts_ * vectors; i < end; ++i) {
      const Index vector = first + i % vectors;
      const Index next = std::min(i + 1, end - 1);
      kernels_.depthwise->add_gradient(
          {tiles_.layout(), tiles_.tile(i / vectors, vector), staged},
          {d_out_.layout(), d_out_.tile(i / vectors, vector), staged + staged_words_},
          tiles_.tile(next / vectors, first + next % vectors), sums_at(sums, part, vector));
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
  Index bundle_vectors_ =
      std::clamp<Index>(tiles_.count() * tiles_.vectors() / wanted_tasks_, 1, 4);
  Index bundles_ = ceil_div(tiles_.vectors(), bundle_vectors_);
  Index parts_ = std::min(tiles_.count(), ceil_div(wanted_tasks_, bundles_));
  Index vector_words_ = tiles_.filter_words() * kernels_.lanes;
  Index staged_words_ = tiles_.staged_words();
  Index worker_words_ = staged_words_ + d_out_.staged_words();
};

}  // namespace

bool has_narrow_groups(const ConvProblem& phase, const Machine& machine) {
  return fits_vectors(phase, depthwise_kernels_for(phase, machine));
}

bool has_narrow_groups(const WeightGradientProblem& problem, const Machine& machine) {
  return fits_vectors(problem, *machine.isa.kernels);
}

void add_depthwise(Passes& passes, const ConvProblem& phase, const Machine& machine) {
  const Kernels& kernels = depthwise_kernels_for(phase, machine);
  const auto& tiles = passes.make<DepthwiseTiles>(with_long_rows(phase), kernels, machine);
  const Block filters = corner_of(
      as_matrices(passes, phase.weight, {}, all_filters(phase), steps_by_taps(phase), machine));
  passes.add(tiles.workers() * tiles.staged_words() +
                 tiles.vectors() * tiles.filter_words() * kernels.lanes,
             [&tiles, filters, &kernels](float* memory) {
               convolve_tiles(tiles, filters, kernels, memory);
             });
}

void add_depthwise(Passes& passes, const WeightGradientProblem& problem, const Machine& machine) {
  const auto& gradient = passes.make<DepthwiseGradient>(with_long_rows(problem), machine);
  passes.add(gradient.words(), [&gradient](float* memory) { gradient.run(memory); });
}

}  // namespace wootz::detail::cpu
