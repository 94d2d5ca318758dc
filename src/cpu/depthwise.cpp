#include "cpu/depthwise.h"

#include <numeric>
#include <vector>

#include "cpu/conv_blocks.h"
#include "cpu/conv_kernels.h"
#include "cpu/plan.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

namespace wootz::detail::cpu {
namespace {

const Kernels& choose_kernels(const ConvProblem& problem, const Machine& machine) {
  const Kernels& fastest = machine.kernels_for(problem.input.dtype, problem.weight.dtype);
  // A word must not hold channels of two groups.
  return problem.channels % fastest.word_depth == 0 ? fastest : *machine.isa.kernels;
}

Index groups_per_vector(const ConvProblem& problem, const Kernels& kernels) {
  const Index words = std::max(problem.filters, problem.channels / kernels.word_depth);
  return std::min(kernels.lanes / words, problem.groups);
}

/// Lays out the input of a run of outputs. Taps that are whole strides apart share their slots.
class SlotLayout {
 public:
  SlotLayout(const ConvAxis& axis, Index outputs) : axis_(axis), outputs_(outputs) {}

  Index slots() const { return classes_ * outputs_ + (axis_.taps - classes_) * shift_; }

  /// Taps that are this far apart read neighbouring slots, if `shares_loads()`.
  Index tap_step() const { return classes_; }
  bool shares_loads() const { return shift_ == 1; }

  /// Where the first output reads a tap.
  Index slot_of(Index tap) const {
    const Index kind = tap % classes_;
    const Index taps_before =
        kind * (axis_.taps / classes_) + std::min(kind, axis_.taps % classes_);
    return kind * outputs_ + (taps_before - kind + tap / classes_) * shift_;
  }

  std::vector<Index> positions() const {
    std::vector<Index> positions(slots());
    for (Index tap = 0; tap < axis_.taps; ++tap) {
      Index* const first = &positions[slot_of(tap)];
      for (Index i = 0; i < outputs_; ++i) first[i] = tap * axis_.dilation + i * axis_.stride;
    }
    return positions;
  }

 private:
  const ConvAxis& axis_;
  Index outputs_;
  Index common_ = std::gcd(axis_.stride, axis_.dilation);
  Index classes_ = std::min(axis_.taps, axis_.stride / common_);
  Index shift_ = std::min(axis_.dilation / common_, outputs_);  ///< Between the taps of a class.
};

using Box = std::array<Index, 3>;

class DepthwiseScheduler {
 public:
  DepthwiseScheduler(const ConvProblem& problem, const Machine& machine)
      : p_(problem), kernels_(choose_kernels(problem, machine)) {
    layout_ = {.axes = {p_.axes[0], p_.axes[1], p_.axes[2]},
               .staged = {},
               .channels = p_.channels,
               .filters = p_.filters,
               .depths = depths_,
               .tap_step = 0,
               .runs = {}};
    constexpr double cycles_per_vector = 20;
    workers_ =
        useful_workers((filter_words_ + cycles_per_vector) * p_.pixels() * vectors_, machine);
    choose_tile(machine.l2_bytes / 8);
    lay_out_tile();
  }

  void run(const Block& filters) const {
    const Index vector_words = filter_words_ * kernels_.lanes;
    const Index worker_words =
        round_up(static_cast<Index>(staged_words()), line_words) + line_words;
    float* const staged = scratch(workers_ * worker_words + vectors_ * vector_words);
    float* const packed = staged + workers_ * worker_words;
    parallel_for(vectors_, workers_, [&](Index vector, int /*worker*/) {
      kernels_.depthwise->pack_filters(filters.at(vector * groups_ * p_.filters, 0),
                                       groups_in(vector) * p_.filters, p_.taps() * p_.channels,
                                       packed + vector * vector_words);
    });
    // Neighbouring vectors share cache lines, so a worker takes several where it can.
    const Index tasks = tiles() * vectors_;
    const Index chunk = tiles() >= 4 * workers_ ? vectors_ : 2;
    const auto tile_of = [&](Index task) {
      const Index vector = take_coordinate(task, vectors_);
      return tile(task, vector, packed + vector * vector_words);
    };
    parallel_for(tasks, workers_, round_up(ceil_div(tasks, Index{32} * workers_), chunk),
                 [&](Index task, int worker) {
                   kernels_.depthwise->convolve(layout_, tile_of(task),
                                                tile_of(std::min(task + 1, tasks - 1)),
                                                staged + worker * worker_words);
                 });
  }

 private:
  Index groups_in(Index vector) const { return std::min(groups_, p_.groups - vector * groups_); }
  Index tiles() const { return p_.batch * grid_[0] * grid_[1] * grid_[2]; }

  double staged_words() const {
    double words = kernels_.lanes;
    for (int i = 0; i < 3; ++i) words *= SlotLayout(p_.axes[i], extents_[i]).slots();
    return words;
  }

  /// Halves the longest side until the staged input is small, and every worker has a task.
  void choose_tile(Index most_bytes) {
    // Rows count as shorter, because each must still fill the registers.
    constexpr Index row_unit = 16;
    for (int i = 0; i < 3; ++i) extents_[i] = p_.axes[i].output;
    while (staged_words() * sizeof(float) > most_bytes || tiles() * vectors_ < workers_) {
      const Box lengths{extents_[0], extents_[1], ceil_div(extents_[2], row_unit)};
      const Index i = std::ranges::max_element(lengths) - lengths.begin();
      if (lengths[i] == 1) return;
      extents_[i] = ceil_div(extents_[i], 2);
      grid_[i] = ceil_div(p_.axes[i].output, extents_[i]);
    }
  }

  void lay_out_tile() {
    const std::array slots{SlotLayout(p_.axes[0], extents_[0]), SlotLayout(p_.axes[1], extents_[1]),
                           SlotLayout(p_.axes[2], extents_[2])};
    for (int i = 0; i < 3; ++i) {
      positions_[i] = slots[i].positions();
      layout_.staged[i] = {positions_[i].data(), slots[i].slots()};
    }
    layout_.tap_step = slots[2].tap_step();
    runs_.reserve(p_.taps());  // So that the pointers last.
    layout_.runs[0] = runs_.data();
    for (int length = 1; length <= longest_tap_run; ++length) {
      add_runs(slots, length);
      layout_.runs[length] = runs_.data() + runs_.size();
    }
  }

  void add_runs(const std::array<SlotLayout, 3>& slots, Index length) {
    const auto& [z, y, x] = slots;
    const Index longest = x.shares_loads() ? longest_tap_run : 1;
    const Index height = p_.axes[1].taps;
    const Index width = p_.axes[2].taps;
    for (Index row = 0; row < p_.axes[0].taps * height; ++row) {
      const Index row_slot =
          (z.slot_of(row / height) * y.slots() + y.slot_of(row % height)) * x.slots();
      for (Index tap = 0; tap < width; ++tap) {
        const bool starts_run = tap / x.tap_step() % longest == 0;
        if (starts_run && std::min(ceil_div(width - tap, x.tap_step()), longest) == length) {
          runs_.push_back({row_slot + x.slot_of(tap), row * width + tap});
        }
      }
    }
  }

  DepthwiseTile tile(Index position, Index vector, const float* packed_filters) const {
    DepthwiseTile tile{{}, {}, groups_in(vector), input_, packed_filters, epilogue_};
    Index out_offset = 0;
    for (int i = 2; i >= 0; --i) {
      tile.first[i] = take_coordinate(position, grid_[i]) * extents_[i];
      tile.outputs[i] = std::min(extents_[i], p_.axes[i].output - tile.first[i]);
      out_offset += tile.first[i] * p_.axes[i].out_stride;
    }
    const Index group = vector * groups_;
    tile.input = input_.moved(position * p_.input.outer_stride).at(0, group * p_.channels);
    tile.epilogue = epilogue_.at(0, group * p_.filters);
    tile.epilogue.out = tile.epilogue.out.moved(position * p_.out.outer_stride + out_offset);
    return tile;
  }

  const ConvProblem& p_;
  const Kernels& kernels_;
  Block input_ = input_of(p_);
  Epilogue epilogue_ = epilogue_of(p_);
  Index groups_ = groups_per_vector(p_, kernels_);
  Index vectors_ = ceil_div(p_.groups, groups_);
  Index depths_ = p_.channels / kernels_.word_depth;
  Index filter_words_ = p_.taps() * depths_;
  int workers_ = 1;
  Box extents_ = {};
  Box grid_ = {1, 1, 1};
  std::array<std::vector<Index>, 3> positions_;
  std::vector<TapRun> runs_;
  DepthwiseLayout layout_ = {};
};

}  // namespace

bool has_narrow_groups(const ConvProblem& problem, const Machine& machine) {
  return problem.groups > 1 && problem.taps() * problem.channels > 0 &&
         groups_per_vector(problem, choose_kernels(problem, machine)) > 0;
}

void convolve_narrow_groups(const ConvProblem& problem, const Block& filters,
                            const Machine& machine) {
  DepthwiseScheduler(problem, machine).run(filters);
}

}  // namespace wootz::detail::cpu
