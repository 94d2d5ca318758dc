#include "cpu/depthwise_tiles.h"

#include <numeric>

#include "cpu/plan.h"

namespace wootz::detail::cpu {
namespace {

/// Lays out the input of a run of outputs. Taps that are whole strides apart share their slots.
class SlotLayout {
 public:
  SlotLayout(const ConvAxis& axis, Index outputs) : axis_(axis), outputs_(outputs) {}

  Index slots() const { return classes_ * outputs_ + (axis_.taps - classes_) * shift_; }

  /// Taps that are this far apart read neighbouring slots, if `shares_loads()`.
  Index tap_step() const { return classes_; }
  bool shares_loads() const { return axis_.dilation == common_; }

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

std::array<SlotLayout, 3> slot_layouts(const ConvProblem& problem,
                                       const std::array<Index, 3>& extents) {
  const auto& [z, y, x] = problem.axes;
  return {SlotLayout(z, extents[0]), SlotLayout(y, extents[1]), SlotLayout(x, extents[2])};
}

}  // namespace

Index groups_per_vector(const ConvProblem& problem, const Kernels& kernels) {
  const Index words = std::max(problem.filters, problem.channels / kernels.word_depth);
  return std::min(kernels.lanes / words, problem.groups);
}

bool fits_vectors(const ConvProblem& problem, const Kernels& kernels) {
  return problem.groups > 1 && problem.has_terms() && groups_per_vector(problem, kernels) > 0;
}

bool reads_in_place(const ConvProblem& problem) {
  return problem.channels == 1 && problem.filters == 1 && problem.input.channel_stride == 1 &&
         problem.out.channel_stride == 1 && !problem.has_spacing();
}

Axes all_filters(const ConvProblem& problem, Index repeats) {
  return {{repeats, problem.groups, problem.filters},
          {0, problem.weight_group_stride, problem.weight.outer_stride}};
}

DepthwiseTiles::DepthwiseTiles(const ConvProblem& problem, const Kernels& kernels, bool in_place,
                               const Machine& machine)
    : p_(problem),
      kernels_(kernels),
      groups_(groups_per_vector(problem, kernels)),
      is_in_place_(in_place) {
  constexpr double cycles_per_vector = 20;
  workers_ =
      useful_workers((filter_words() + cycles_per_vector) * p_.pixels() * vectors(), machine);
  // Whole pixels are read in the order of their addresses, if their filters stay in L2.
  const Index most_slice_vectors = ceil_div(machine.l2_bytes / 4, filter_words() * line_bytes);
  if (in_place) slice_vectors_ = ceil_div(vectors(), ceil_div(vectors(), most_slice_vectors));
  // Neighbouring vectors read the same cache lines, which must last until then. Pixels that lie a
  // power of two apart use only some sets of the cache.
  constexpr Index page_bytes = 4096;
  const Index step = std::gcd(p_.axes[2].input_stride * input_.element_bytes(), page_bytes);
  const Index crowding = in_place ? 1 : std::max<Index>(step / (2 * line_bytes), 1);
  choose_tile(machine.l2_bytes / 8 / crowding);
  lay_out_tile();
}

DepthwiseTiles::DepthwiseTiles(const ConvProblem& problem, const DepthwiseTiles& model)
    : p_(problem),
      kernels_(model.kernels_),
      groups_(model.groups_),
      extents_(model.extents_),
      grid_(model.grid_) {
  lay_out_tile();
}

Index DepthwiseTiles::staged_words() const {
  const Index words = is_in_place_
                          ? listed_blocks * p_.taps() * Index{sizeof(PlacedRun) / sizeof(float)}
                          : static_cast<Index>(slot_words()) + 2 * layout_.staged[2].slots;
  return round_up(words, line_words) + line_words;
}

double DepthwiseTiles::slot_words() const {
  double words = kernels_.lanes;
  for (const SlotLayout& axis : slot_layouts(p_, extents_)) words *= axis.slots();
  return words;
}

/// Halves the longest side until the staged input is small, and every worker has a few tasks.
void DepthwiseTiles::choose_tile(Index most_bytes) {
  // Rows count as shorter, because each must still fill the registers.
  constexpr Index row_unit = 16;
  constexpr Index longest_row = 224;
  const Index least_tasks = workers_ > 1 ? 4 * workers_ : 1;
  for (int i = 0; i < 3; ++i) extents_[i] = p_.axes[i].output;
  // Planes are transposed a few hundred pixels at a time.
  if (p_.input.channel_stride != 1) {
    extents_[2] = ceil_div(extents_[2], ceil_div(extents_[2], longest_row));
    grid_[2] = ceil_div(p_.axes[2].output, extents_[2]);
  }
  while (slot_words() * sizeof(float) > most_bytes || count() * slices() < least_tasks) {
    const Box lengths{extents_[0], extents_[1], ceil_div(extents_[2], row_unit)};
    const Index i = std::ranges::max_element(lengths) - lengths.begin();
    if (lengths[i] == 1) return;
    extents_[i] = ceil_div(extents_[i], 2);
    grid_[i] = ceil_div(p_.axes[i].output, extents_[i]);
  }
}

void DepthwiseTiles::lay_out_tile() {
  layout_ = {.axes = {p_.axes[0], p_.axes[1], p_.axes[2]},
             .staged = {},
             .channels = p_.channels,
             .filters = p_.filters,
             .depths = p_.channels / kernels_.word_depth,
             .tap_step = 0,
             .runs = {}};
  const std::array slots = slot_layouts(p_, extents_);
  for (int i = 0; i < 3; ++i) {
    positions_[i] = slots[i].positions();
    layout_.staged[i] = {positions_[i].data(), slots[i].slots()};
  }
  layout_.tap_step = slots[2].tap_step();
  runs_.reserve(p_.taps());  // So that the pointers last.
  layout_.runs[0] = runs_.data();
  for (int length = 1; length <= longest_tap_run; ++length) {
    add_runs(length);
    layout_.runs[length] = runs_.data() + runs_.size();
  }
}

void DepthwiseTiles::add_runs(Index length) {
  const auto [z, y, x] = slot_layouts(p_, extents_);
  const Index longest = x.shares_loads() ? longest_tap_run : 1;
  const Index height = p_.axes[1].taps;
  const Index width = p_.axes[2].taps;
  for (Index row = 0; row < p_.axes[0].taps * height; ++row) {
    const Index row_slot =
        (z.slot_of(row / height) * y.slots() + y.slot_of(row % height)) * x.slots();
    for (Index tap = 0; tap < width; ++tap) {
      const bool starts_run = tap / x.tap_step() % longest == 0;
      if (starts_run && std::min(ceil_div(width - tap, x.tap_step()), longest) == length) {
        runs_.push_back({row_slot + x.slot_of(tap),
                         row * width + tap,
                         {row / height * p_.axes[0].dilation, row % height * p_.axes[1].dilation,
                          tap * p_.axes[2].dilation}});
      }
    }
  }
}

DepthwiseTile DepthwiseTiles::tile(Index position, Index slice) const {
  const Index group = slice * slice_vectors_ * groups_;
  DepthwiseTile tile{{},     {},      std::min(slice_vectors_ * groups_, p_.groups - group),
                     input_, nullptr, epilogue_};
  Index out_offset = 0;
  for (int i = 2; i >= 0; --i) {
    tile.first[i] = take_coordinate(position, grid_[i]) * extents_[i];
    tile.outputs[i] = std::min(extents_[i], p_.axes[i].output - tile.first[i]);
    out_offset += tile.first[i] * p_.axes[i].out_stride;
  }
  tile.input = input_.moved(position * p_.input.outer_stride).at(0, group * p_.channels);
  tile.epilogue = epilogue_.at(0, group * p_.filters);
  tile.epilogue.out = tile.epilogue.out.moved(position * p_.out.outer_stride + out_offset);
  return tile;
}

}  // namespace wootz::detail::cpu
