#include "cpu/depthwise.h"

#include <algorithm>
#include <vector>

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

/// Whether AMX does better with a product for each group, though it must copy every window.
bool fills_amx(const ConvProblem& problem, const Machine& machine) {
  constexpr Index fewest_steps = 64;
  const Kernels* const amx = machine.amx_for(problem.input.dtype, problem.weight.dtype);
  return amx != nullptr && problem.input.channel_stride == 1 &&
         2 * std::min(problem.channels, problem.filters) > amx->lanes &&
         problem.taps() * problem.channels >= fewest_steps;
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
    const bool is_masked = in_place.masks_16_bits || phase.input.dtype == DType::float32;
    if (is_masked && reads_planes(problem)) convolve_unstaged_ = in_place.convolve_planes;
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
    const Index chunk = round_up(ceil_div(tasks, Index{32} * workers_), longest.chunk());
    parallel_for(tasks, workers_, chunk, [&](Index task, int worker) {
      each_phase([&](const PhaseTiles& phase, const float* packed) {
        // A phase with fewer tiles spreads them evenly over the tasks.
        const auto tiles_before = [&](__int128 i) { return Index(i * phase.tasks() / tasks); };
        const Index tile = tiles_before(task);
        if (tile < tiles_before(task + 1))
          phase.convolve(tile, packed, memory + worker * staged_words_);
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

}  // namespace

bool has_narrow_groups(const ConvProblem& phase, const Machine& machine) {
  return fits_vectors(phase, depthwise_kernels_for(phase, machine)) && !fills_amx(phase, machine);
}

void add_depthwise(Passes& passes, std::span<const ConvProblem> phases, const Machine& machine) {
  if (phases.empty()) return;
  const auto& pass = passes.make<DepthwisePass>(passes, phases, machine);
  passes.add(pass.words(), [&pass](float* memory) { pass.run(memory); });
}

}  // namespace wootz::detail::cpu
