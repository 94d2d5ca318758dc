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
               .terms = p_.taps() * depths_,
               .term_offsets = nullptr};
    constexpr double cycles_per_vector = 20;
    workers_ =
        useful_workers((layout_.terms + cycles_per_vector) * p_.pixels() * vectors_, machine);
    choose_tile(machine.l2_bytes / 8);
    lay_out_tile();
  }

  void run(const Block& filters) const {
    const Index vector_words = layout_.terms * kernels_.lanes;
    const Index filter_words = round_up(vectors_ * vector_words, line_words);
    const Index worker_words = round_up(staged_words(), line_words);
    float* const packed = scratch(filter_words + workers_ * worker_words);
    parallel_for(vectors_, workers_, [&](Index vector, int /*worker*/) {
      kernels_.depthwise->pack_filters(filters.at(vector * groups_ * p_.filters, 0),
                                       groups_in(vector) * p_.filters, p_.taps() * p_.channels,
                                       packed + vector * vector_words);
    });
    // Neighbouring vectors share cache lines, so a worker takes several where it can.
    const Index tasks = tiles() * vectors_;
    const Index chunk = tiles() >= 4 * workers_ ? vectors_ : 2;
    parallel_for(tasks, workers_, round_up(ceil_div(tasks, Index{32} * workers_), chunk),
                 [&](Index task, int worker) {
                   const Index vector = take_coordinate(task, vectors_);
                   kernels_.depthwise->convolve(layout_,
                                                tile(task, vector, packed + vector * vector_words),
                                                packed + filter_words + worker * worker_words);
                 });
  }

 private:
  Index groups_in(Index vector) const { return std::min(groups_, p_.groups - vector * groups_); }
  Index tiles() const { return p_.batch * grid_[0] * grid_[1] * grid_[2]; }

  double staged_size() const {
    double words = depths_ * kernels_.lanes;
    for (int i = 0; i < 3; ++i) words *= SlotLayout(p_.axes[i], extents_[i]).slots();
    return words;
  }
  Index staged_words() const { return static_cast<Index>(staged_size()); }

  /// Halves the longest side until the staged input is small, and every worker has a task.
  void choose_tile(Index most_bytes) {
    // Rows count as shorter, because each must still fill the registers.
    constexpr Index row_unit = 16;
    for (int i = 0; i < 3; ++i) extents_[i] = p_.axes[i].output;
    while (staged_size() * sizeof(float) > most_bytes || tiles() * vectors_ < workers_) {
      const Box lengths{extents_[0], extents_[1], ceil_div(extents_[2], row_unit)};
      const Index i = std::ranges::max_element(lengths) - lengths.begin();
      if (lengths[i] == 1) return;
      extents_[i] = ceil_div(extents_[i], 2);
      grid_[i] = ceil_div(p_.axes[i].output, extents_[i]);
    }
  }

  void lay_out_tile() {
    std::array<std::vector<Index>, 3> tap_slots;
    for (int i = 0; i < 3; ++i) {
      const SlotLayout slots(p_.axes[i], extents_[i]);
      positions_[i] = slots.positions();
      layout_.staged[i] = {positions_[i].data(), slots.slots()};
      for (Index tap = 0; tap < p_.axes[i].taps; ++tap) tap_slots[i].push_back(slots.slot_of(tap));
    }
    term_offsets_.reserve(layout_.terms);
    for (const Index z : tap_slots[0]) {
      for (const Index y : tap_slots[1]) {
        for (const Index x : tap_slots[2]) {
          for (Index depth = 0; depth < depths_; ++depth) {
            const Index row = (z * layout_.staged[1].slots + y) * depths_ + depth;
            term_offsets_.push_back((row * layout_.staged[2].slots + x) * kernels_.lanes);
          }
        }
      }
    }
    layout_.term_offsets = term_offsets_.data();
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
  int workers_ = 1;
  Box extents_ = {};
  Box grid_ = {1, 1, 1};
  std::array<std::vector<Index>, 3> positions_;
  std::vector<Index> term_offsets_;
  DepthwiseLayout layout_ = {};
};

}  // namespace

bool has_narrow_groups(const ConvProblem& problem, const Machine& machine) {
  return problem.taps() * problem.channels > 0 &&
         groups_per_vector(problem, choose_kernels(problem, machine)) > 1;
}

void convolve_narrow_groups(const ConvProblem& problem, const Block& filters,
                            const Machine& machine) {
  DepthwiseScheduler(problem, machine).run(filters);
}

}  // namespace wootz::detail::cpu
