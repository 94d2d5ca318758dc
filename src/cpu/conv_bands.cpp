#include "cpu/conv_bands.h"

#include <cstdlib>
#include <vector>

#include "cpu/band_kernels.h"
#include "cpu/conv_blocks.h"
#include "cpu/conv_operands.h"
#include "cpu/plan.h"
#include "cpu/threads.h"

namespace wootz::detail::cpu {
namespace {

/// The rows of a tile register, and the words of each.
constexpr Index amx_side = 16;

bool is_amx(const Kernels& kernels) { return kernels.engine == Engine::amx; }

/// For windows whose `words` lie in contiguous lines of `line` words.
BandLayout band_layout(const ConvProblem& p, Index words, Index line, Index columns,
                       const Kernels& kernels) {
  Index depth = is_amx(kernels) ? amx_side : line;
  while (line % depth != 0) --depth;
  // The packer writes whole vectors along K.
  const Index packed_depth =
      is_amx(kernels) ? words / depth * amx_side : round_up(words, kernels.lanes);
  const Index panel_words = packed_depth * kernels.tile_columns + line_words;
  return {.axes = {p.axes[0], p.axes[1], p.axes[2]},
          .channels = p.channels,
          .filters = p.filters,
          .depth = depth,
          .steps = words / depth,
          .packed_depth = packed_depth,
          .filter_words = ceil_div(columns, kernels.tile_columns) * panel_words};
}

/// Workers each hold the packed filters in L2.
bool holds_filters(const BandLayout& layout, const Machine& machine) {
  return layout.filter_words * Index{sizeof(float)} <= machine.l2_bytes / 2;
}

int band_workers(const ConvProblem& p, const BandLayout& layout, Index columns,
                 const Kernels& kernels, const Machine& machine) {
  constexpr double store_cycles = 4;
  const double cycles = layout.steps * (is_amx(kernels) ? 1 : 0.5 * layout.depth) + store_cycles;
  return useful_workers(cycles * p.pixels() * p.groups * ceil_div(columns, kernels.lanes), machine);
}

Band band_at(const ConvProblem& p, Index image, Index group, const std::array<Index, 3>& first,
             Index height, Index width, Index groups, const float* packed_filters) {
  const auto& [z, y, x] = p.axes;
  Epilogue epilogue = epilogue_of(p).at(first[2], group * p.filters);
  epilogue.out = epilogue.out.moved(image * p.out.outer_stride + first[0] * z.out_stride +
                                    first[1] * y.out_stride);
  return {{first[0], first[1], first[2]},
          std::min(height, y.output - first[1]),
          std::min(width, x.output - first[2]),
          groups,
          input_of(p).moved(image * p.input.outer_stride + group * p.channels),
          packed_filters,
          epilogue};
}

/// The same offsets for the steps of each line, from where `start_of(line)` says that it starts.
template <class Start>
const Index* list_steps(Passes& passes, const BandLayout& layout, Index line_length,
                        const Start& start_of) {
  auto& offsets = passes.make<std::vector<Index>>();
  offsets.reserve(layout.steps);
  for (Index line = 0; std::ssize(offsets) < layout.steps; ++line) {
    const Index start = start_of(line);
    for (Index word = 0; word < line_length; word += layout.depth) offsets.push_back(start + word);
  }
  return offsets.data();
}

bool add_rows_in_place(Passes& passes, const ConvProblem& p, const Kernels& amx,
                       const Machine& machine) {
  const ConvAxis& z = p.axes[0];
  const ConvAxis& y = p.axes[1];
  const ConvAxis& x = p.axes[2];
  const Index columns = x.taps * p.filters;
  if (p.groups > 1 || p.filters > most_row_filters || columns > most_row_terms || x.stride > 1 ||
      x.input < amx_side || x.reach() > std::min(x.output, most_row_samples / 4) ||
      x.input_stride % 2 != 0 || y.input_stride % 2 != 0) {
    return false;
  }
  const Index line = p.channels / 2;
  BandLayout layout = band_layout(p, z.taps * y.taps * line, line, columns, amx);
  if (layout.depth < amx_side / 2 || !holds_filters(layout, machine)) return false;
  layout.offsets = list_steps(passes, layout, line, [&](Index tap) {
    return std::min(tap % y.taps * y.dilation, y.input) * y.input_stride / 2;
  });
  const Matrices weight = as_matrices(
      passes, p.weight, {},
      {{z.taps, y.taps, p.channels}, {z.weight_stride, y.weight_stride, p.weight.channel_stride}},
      {{x.taps, p.filters}, {x.weight_stride, p.weight.outer_stride}}, machine);
  const int workers = band_workers(p, layout, columns, amx, machine);
  const Index widest = std::min(most_row_samples - x.reach(),
                                round_up(ceil_div(p.pixels(), workers), amx.tile_rows));
  const Index pieces = ceil_div(x.output, widest);
  const Index width = ceil_div(x.output, pieces);
  passes.add(layout.filter_words, [=, &amx](float* packed) {
    amx.bands->pack_filters(layout, corner_of(weight), columns, packed);
    // With the shorter axis inside, L2 is likelier to hold the rows that the outer one reads again.
    const int inner = p.axes[0].output < p.axes[1].output ? 0 : 1;
    const Index tasks = p.pixels() / p.axes[2].output * pieces;
    // Neighbouring rows share their samples, so a worker takes many at once.
    parallel_for(tasks, workers, ceil_div(tasks, Index{4} * workers), [&](Index task, int) {
      std::array<Index, 3> first = {0, 0, take_coordinate(task, pieces) * width};
      for (const int i : {inner, 1 - inner}) first[i] = take_coordinate(task, p.axes[i].output);
      amx.bands->convolve_in_place(layout, band_at(p, task, 0, first, 1, width, 1, packed));
    });
  });
  return true;
}

/// How a layer is cut into staged bands. Sizes that a large dilation could overflow are doubles.
struct BandCuts {
  const ConvProblem& p;
  Index bundle;      ///< The groups of a task.
  double least_use;  ///< The share of the multiplied windows that must be outputs.
  Index height = p.axes[1].output;
  Index width = p.axes[2].output;

  Index pitch() const { return width + p.axes[2].reach() / p.axes[2].stride; }
  Index phase_rows() const { return height + p.axes[1].reach() / p.axes[1].stride; }
  double samples() const {
    return 1.0 * p.axes[0].taps * p.axes[1].stride * phase_rows() * pitch() * p.axes[2].stride;
  }
  double bytes() const { return samples() * p.channels * size_of(p.input.dtype); }
  Index bands() const {
    return p.batch * p.axes[0].output * ceil_div(p.axes[1].output, height) *
           ceil_div(p.axes[2].output, width);
  }
  Index tasks() const { return bands() * ceil_div(p.groups, bundle); }

  /// Whether few windows are idle, and much less is staged than is unfolded.
  bool pays() const {
    const double windows = (height - 1.0) * pitch() + width + 0.5 * amx_side;
    return least_use * windows * bands() <= p.pixels() &&
           1.5 * samples() * bands() <= 1.0 * p.pixels() * p.taps();
  }

  /// Keeps a few rows, which share their samples, and a few register tiles.
  bool halve() {
    if (height * width < 8 * amx_side) return false;
    Index& side = height >= 8 || width < 8 * amx_side ? height : width;
    side = ceil_div(side, 2);
    return true;
  }
};

/// Whether a product's copies would take longer than a band's idle windows and lanes do.
bool suits_staging(const ConvProblem& p, const Kernels& kernels) {
  constexpr Index most_channels = 128;
  if (p.out.channel_stride != 1 || p.filters > most_band_columns || p.channels > most_channels)
    return false;
  if (!is_amx(kernels)) {
    // Without a stride, the depthwise loop shares each load between three taps.
    const bool suits_depthwise =
        p.groups > 1 && std::max(p.channels, p.filters) <= kernels.lanes && p.axes[2].stride == 1;
    // A stem's rows are staged whole, while its windows are many short lines.
    const bool is_stem = p.channels < kernels.lanes && p.axes[2].input_stride == p.channels;
    const Index most_filters = p.groups == 1 ? most_band_columns / 2 : kernels.tile_columns;
    return !suits_depthwise &&
           (is_stem || (p.filters <= most_filters && p.channels >= kernels.lanes)) &&
           4 * p.filters >= 3 * round_up(p.filters, kernels.lanes);
  }
  // A product copies whole cache lines quickly, and only at the ends of long rows.
  const ConvAxis& x = p.axes[2];
  const bool suits_product =
      p.channels % (2 * amx_side) == 0 &&
      (x.output >= (is_padded(x) ? 5 : 2) * kernels.tile_rows || (p.groups == 1 && x.stride > 1));
  return std::min(p.channels, p.filters) >= amx_side / 2 && !suits_product;
}

bool add_staged_bands(Passes& passes, const ConvProblem& p, const Kernels& kernels,
                      const Machine& machine) {
  constexpr Index staged_bytes = 64 << 10;
  if (!suits_staging(p, kernels)) return false;
  const ConvAxis& y = p.axes[1];
  const ConvAxis& x = p.axes[2];
  const Index pixel_words = p.channels / kernels.word_depth;
  const Index line_taps = x.dilation == 1 ? x.taps : 1;
  BandLayout layout =
      band_layout(p, p.taps() * pixel_words, line_taps * pixel_words, p.filters, kernels);
  const Index least_depth = is_amx(kernels) ? amx_side * 3 / 4 : 9;
  if (layout.depth < least_depth || !holds_filters(layout, machine)) return false;

  // Narrow groups share cache lines, so a task takes those of a few lines.
  const Index bundle = std::min({p.groups, ceil_div(2 * line_words, pixel_words) * 2,
                                 ceil_div(machine.l2_bytes / 64, layout.filter_words)});
  const int workers = band_workers(p, layout, p.filters, kernels, machine);
  BandCuts cuts{p, bundle, is_amx(kernels) ? 0.7 : 0.8};
  // Each group reads the band's pixels again.
  const double pixel_bytes = std::abs(x.input_stride) * size_of(p.input.dtype);
  while (cuts.bytes() > staged_bytes || 2 * cuts.samples() * pixel_bytes > machine.l2_bytes ||
         (workers > 1 && cuts.tasks() < Index{4} * workers)) {
    BandCuts finer = cuts;
    if (!finer.halve() || (cuts.pays() && !finer.pays())) break;
    cuts.height = finer.height;
    cuts.width = finer.width;
  }
  const Index tasks = cuts.tasks();
  const Index share = ceil_div(tasks, workers);
  if (!cuts.pays() || 4 * cuts.bytes() > machine.l2_bytes || 4 * tasks < 3 * share * workers)
    return false;

  layout.pitch = cuts.pitch();
  layout.phase_rows = cuts.phase_rows();
  layout.offsets = list_steps(passes, layout, line_taps * pixel_words, [&](Index line) {
    Index tap = line * line_taps;
    const Index column = take_coordinate(tap, x.taps) * x.dilation;
    const Index row = take_coordinate(tap, y.taps) * y.dilation;
    const Index slot = (tap * y.stride + row % y.stride) * layout.phase_rows + row / y.stride;
    return (slot * layout.pitch * x.stride + column) * pixel_words;
  });
  const Matrices weight =
      as_matrices(passes, p.weight, {{p.groups}, {p.weight_group_stride}}, steps_by_taps(p),
                  {{p.filters}, {p.weight.outer_stride}}, machine);
  // The idle rows of the last register tile read past the samples.
  const Index staged_words = round_up(
      (static_cast<Index>(cuts.samples()) + amx_side * x.stride) * pixel_words, line_words);
  const Index worker_words = staged_words + bundle * layout.filter_words;
  auto& packed_groups = passes.make<std::vector<Index>>(workers, -1);
  const Index height = cuts.height;
  const Index width = cuts.width;
  const Index bands = cuts.bands();
  passes.add(workers * worker_words, [=, &kernels, &packed_groups](float* memory) {
    const auto band_of = [&](Index task, const float* packed) {
      std::array<Index, 3> first;
      first[2] = take_coordinate(task, ceil_div(p.axes[2].output, width)) * width;
      first[1] = take_coordinate(task, ceil_div(p.axes[1].output, height)) * height;
      first[0] = take_coordinate(task, p.axes[0].output);
      const Index image = take_coordinate(task, p.batch);
      const Index group = task * bundle;
      return band_at(p, image, group, first, height, width, std::min(bundle, p.groups - group),
                     packed);
    };
    // Tasks in a row have the same filters, which a worker then packs once.
    parallel_for(tasks, workers, share, [&](Index task, int worker) {
      float* const staged = memory + worker * worker_words;
      float* const packed = staged + staged_words;
      const Band band = band_of(task, packed);
      const Index group = task / bands * bundle;
      if (packed_groups[worker] != group) {
        packed_groups[worker] = group;
        for (Index i = 0; i < band.groups; ++i) {
          kernels.bands->pack_filters(
              layout, corner_of(weight).moved((group + i) * weight.batch_strides[0]), p.filters,
              packed + i * layout.filter_words);
        }
      }
      kernels.bands->convolve_staged(layout, band, band_of(std::min(task + 1, tasks - 1), packed),
                                     staged);
    });
  });
  return true;
}

}  // namespace

bool add_bands(Passes& passes, const ConvProblem& problem, const Machine& machine) {
  constexpr Index fewest_pixels = 256;
  const Kernels* const kernels = problem.input.dtype == DType::float32
                                     ? machine.isa.kernels
                                     : machine.amx_for(problem.input.dtype, problem.weight.dtype);
  if (kernels == nullptr || kernels->bands == nullptr || problem.input.channel_stride != 1 ||
      problem.channels % kernels->word_depth != 0 || problem.has_spacing() ||
      !problem.has_terms() || problem.pixels() < fewest_pixels) {
    return false;
  }
  const ConvProblem p = with_long_rows(problem);
  return (is_amx(*kernels) && add_rows_in_place(passes, p, *kernels, machine)) ||
         add_staged_bands(passes, p, *kernels, machine);
}

}  // namespace wootz::detail::cpu
