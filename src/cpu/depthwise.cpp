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

/// The tiles of one phase, and how they are computed.
class PhaseTiles {
 public:
  PhaseTiles(Passes& passes, const ConvProblem& phase, const Machine& machine)
      : kernels_(depthwise_kernels_for(phase, machine)) {
    const ConvProblem problem = with_long_rows(
        takes_rows_as_pixels(phase) ? with_rows_as_pixels(passes, phase, machine) : phase);
    tiles_ = &passes.make<DepthwiseTiles>(problem, kernels_, reads_in_place(phase), machine);
    const DepthwiseKernels& in_place = *kernels_in_place(phase, machine).depthwise;
    if (reads_planes(problem)) convolve_unstaged_ = in_place.convolve_planes;
    if (tiles_->is_in_place()) convolve_unstaged_ = in_place.convolve_in_place;
    filters_ = corner_of(as_matrices(passes, phase.weight, {},
                                     all_filters(phase, problem.groups / phase.groups),
                                     steps_by_taps(phase), machine));
  }

  const DepthwiseTiles& tiles() const { return *tiles_; }
  Index tasks() const { return tiles_->count() * tiles_->slices(); }
  Index packed_words() const { return tiles_->vectors() * vector_words(); }

  /// Neighbouring vectors share cache lines, so a worker takes several tasks where it can.
  Index chunk() const {
    if (tiles_->is_in_place()) return 1;
    return tiles_->count() >= 4 * tiles_->workers() ? tiles_->slices() : 2;
  }

  void pack_filters(Index vector, float* packed) const {
    kernels_.depthwise->pack_filters(
        filters_.at(tiles_->first_filter(vector), 0), tiles_->filters_in(vector),
        tiles_->filter_words() * kernels_.word_depth, packed + vector * vector_words());
  }

  void convolve(Index task, const float* packed, float* staged) const {
    const DepthwiseTile tile = tile_of(task, packed);
    const DepthwiseSource input{tiles_->layout(), tile, staged};
    if (convolve_unstaged_ != nullptr) return convolve_unstaged_(input);
    kernels_.depthwise->convolve(input, tile_of(std::min(task + 1, tasks() - 1), packed));
  }

 private:
  Index vector_words() const { return tiles_->filter_words() * kernels_.lanes; }

  DepthwiseTile tile_of(Index task, const float* packed) const {
    const Index slice = take_coordinate(task, tiles_->slices());
    DepthwiseTile tile = tiles_->tile(task, slice);
    tile.packed_filters = packed + slice * tiles_->slice_vectors() * vector_words();
    return tile;
  }

  const Kernels& kernels_;
  const DepthwiseTiles* tiles_ = nullptr;
  void (*convolve_unstaged_)(const DepthwiseSource&) = nullptr;
  Block filters_;
};

/// Phases read the same samples, and their outputs alternate. So they advance together, and a task
/// takes a tile of each.
class DepthwisePass {
 public:
  DepthwisePass(Passes& passes, std::span<const ConvProblem> phases, const Machine& machine) {
    for (const ConvProblem& problem : phases) {
      const PhaseTiles& phase = phases_.emplace_back(passes, problem, machine);
      workers_ = std::max(workers_, phase.tiles().workers());
      vectors_ = std::max(vectors_, phase.tiles().vectors());
      staged_words_ = std::max(staged_words_, phase.tiles().staged_words());
      packed_words_ += phase.packed_words();
    }
  }

  Index words() const { return workers_ * staged_words_ + packed_words_; }

  void run(float* memory) const {
    const auto each_phase = [&](const auto& body) {
      float* packed = memory + workers_ * staged_words_;
      for (const PhaseTiles& phase : phases_) {
        body(phase, packed);
        packed += phase.packed_words();
      }
    };
    parallel_for(vectors_, workers_, [&](Index vector, int /*worker*/) {
      each_phase([&](const PhaseTiles& phase, float* packed) {
        if (vector < phase.tiles().vectors()) phase.pack_filters(vector, packed);
      });
    });
    const PhaseTiles& longest = *std::ranges::max_element(phases_, {}, &PhaseTiles::tasks);
    const Index tasks = longest.tasks();
    parallel_for(tasks, workers_, round_up(ceil_div(tasks, Index{32} * workers_), longest.chunk()),
                 [&](Index task, int worker) {
                   each_phase([&](const PhaseTiles& phase, const float* packed) {
                     const auto done = [&](__int128 i) -> Index { return i * phase.tasks() / tasks; };
                     if (done(task) < done(task + 1))
                       phase.convolve(done(task), packed, memory + worker * staged_words_);
                   });
                 });
  }

 private:
  std::vector<PhaseTiles> phases_;
  int workers_ = 1;
  Index vectors_ = 0;
  Index staged_words_ = 0;
  Index packed_words_ = 0;
};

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

void add_depthwise(Passes& passes, std::span<const ConvProblem> phases, const Machine& machine) {
  if (phases.empty()) return;
  const auto& pass = passes.make<DepthwisePass>(passes, phases, machine);
  passes.add(pass.words(), [&pass](float* memory) { pass.run(memory); });
}

void add_depthwise(Passes& passes, const WeightGradientProblem& problem, const Machine& machine) {
  const auto& gradient = passes.make<DepthwiseGradient>(with_long_rows(problem), machine);
  passes.add(gradient.words(), [&gradient](float* memory) { gradient.run(memory); });
}

}  // namespace wootz::detail::cpu
