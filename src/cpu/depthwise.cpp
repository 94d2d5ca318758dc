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

/// Those for bfloat16 only round faster here, which they do on every processor that has them.
const Kernels& kernels_in_place(const ConvProblem& problem, Machine machine) {
  machine.has_fast_bfloat16 = true;
  return machine.kernels_for(problem.input.dtype, problem.weight.dtype);
}

bool fits_vectors(const ConvProblem& problem, const Kernels& kernels) {
  return problem.groups > 1 && problem.has_terms() && groups_per_vector(problem, kernels) > 0;
}

/// Whether AMX does better with a product for each group, though it must copy every window.
bool fills_amx(const ConvProblem& problem, const Machine& machine) {
  constexpr Index fewest_steps = 64;
  const Kernels* const amx = machine.amx_for(problem.input.dtype, problem.weight.dtype);
  return amx != nullptr && problem.input.channel_stride == 1 &&
         2 * std::min(problem.channels, problem.filters) > amx->lanes &&
         problem.taps() * problem.channels >= fewest_steps;
}

bool reads_in_place(const ConvProblem& problem) {
  return problem.channels == 1 && problem.filters == 1 && problem.input.channel_stride == 1 &&
         problem.out.channel_stride == 1 && !problem.has_spacing();
}

/// Whether vectors should run along the pixels of planes. Each tap then costs a load that straddles
/// two cache lines, so many taps do better on transposed planes, if those fill their vectors.
bool reads_planes(const ConvProblem& p) {
  constexpr Index most_taps = 9;
  constexpr Index shortest_run = 7;
  const auto fits_lanes = [](const ConvAxis& axis) {
    return std::max({-axis.origin, axis.input, last_sample(axis)}) < Index{1} << 30;
  };
  const auto& [z, y, x] = p.axes;
  return p.channels == 1 && p.filters == 1 && !p.has_spacing() && x.input_stride == 1 &&
         x.out_stride == 1 && x.stride <= 2 && std::ranges::all_of(p.axes, fits_lanes) &&
         (p.taps() <= most_taps || p.groups <= few_planes) &&
         x.output * (rows_continue(y, x) ? y.output : 1) >= shortest_run;
}

Axes all_filters(const ConvProblem& problem, Index repeats = 1) {
  return {{repeats, problem.groups, problem.filters},
          {0, problem.weight_group_stride, problem.weight.outer_stride}};
}

/// A filter with one tap along the rows treats a whole row as it does the channels of a pixel. As
/// such, a few channels fill their vectors, and the taps of the next axis share their loads.
bool takes_rows_as_pixels(const ConvProblem& problem) {
  constexpr Index wide_pixel_bytes = 4 * line_bytes;
  constexpr Index fewest_rows = 8;       // Of an image, to fill the registers.
  constexpr Index fewest_all_rows = 64;  // The filters are repeated for each pixel of a row.
  const auto& [z, y, x] = problem.axes;
  return reads_in_place(problem) &&
         problem.groups * size_of(problem.input.dtype) < wide_pixel_bytes && x.taps == 1 &&
         x.stride == 1 && x.origin == 0 && x.output <= x.input &&
         x.input_stride == problem.groups && x.out_stride == problem.groups &&
         y.output >= fewest_rows && problem.batch * z.output * y.output >= fewest_all_rows;
}

/// Its weight is left as it was.
ConvProblem with_rows_as_pixels(Passes& passes, ConvProblem problem, const Machine& machine) {
  const Index width = problem.axes[2].output;
  const Axes repeated{{width, problem.groups}, {0, problem.bias.channel_stride}};
  const Matrices bias = as_matrices(passes, problem.bias, {}, {}, repeated, machine);
  problem.bias = {bias.data, bias.dtype, 0, bias.column_stride};
  problem.groups *= width;
  problem.axes[2] = {};
  return problem;
}

void convolve_tiles(const DepthwiseTiles& tiles, const Block& filters, const Kernels& kernels,
                    void (*convolve_unstaged)(const DepthwiseSource&), float* memory) {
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
  const Index slices = tiles.slices();
  const Index tasks = tiles.count() * slices;
  const Index chunk = tiles.is_in_place() ? 1 : tiles.count() >= 4 * workers ? slices : 2;
  const auto tile_of = [&](Index task) {
    const Index slice = take_coordinate(task, slices);
    DepthwiseTile tile = tiles.tile(task, slice);
    tile.packed_filters = packed + slice * tiles.slice_vectors() * vector_words;
    return tile;
  };
  parallel_for(tasks, workers, round_up(ceil_div(tasks, Index{32} * workers), chunk),
               [&](Index task, int worker) {
                 const DepthwiseTile tile = tile_of(task);
                 const DepthwiseSource input{tiles.layout(), tile, memory + worker * staged_words};
                 if (convolve_unstaged != nullptr) return convolve_unstaged(input);
                 kernels.depthwise->convolve(input, tile_of(std::min(task + 1, tasks - 1)));
               });
}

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

bool has_narrow_groups(const ConvProblem& phase, const Machine& machine) {
  return fits_vectors(phase, depthwise_kernels_for(phase, machine)) && !fills_amx(phase, machine);
}

bool has_narrow_groups(const WeightGradientProblem& problem, const Machine& machine) {
  return fits_vectors(problem, *machine.isa.kernels);
}

void add_depthwise(Passes& passes, const ConvProblem& phase, const Machine& machine) {
  const Kernels& kernels = depthwise_kernels_for(phase, machine);
  const ConvProblem problem = with_long_rows(
      takes_rows_as_pixels(phase) ? with_rows_as_pixels(passes, phase, machine) : phase);
  const auto& tiles = passes.make<DepthwiseTiles>(problem, kernels, reads_in_place(phase), machine);
  const DepthwiseKernels& in_place = *kernels_in_place(phase, machine).depthwise;
  auto unstaged = reads_planes(problem) ? in_place.convolve_planes : nullptr;
  if (tiles.is_in_place()) unstaged = in_place.convolve_in_place;
  const Block filters = corner_of(as_matrices(passes, phase.weight, {},
                                              all_filters(phase, problem.groups / phase.groups),
                                              steps_by_taps(phase), machine));
  passes.add(tiles.workers() * tiles.staged_words() +
                 tiles.vectors() * tiles.filter_words() * kernels.lanes,
             [&tiles, filters, &kernels, unstaged](float* memory) {
               convolve_tiles(tiles, filters, kernels, unstaged, memory);
             });
}

void add_depthwise(Passes& passes, const WeightGradientProblem& problem, const Machine& machine) {
  const auto& gradient = passes.make<DepthwiseGradient>(with_long_rows(problem), machine);
  passes.add(gradient.words(), [&gradient](float* memory) { gradient.run(memory); });
}

}  // namespace wootz::detail::cpu
