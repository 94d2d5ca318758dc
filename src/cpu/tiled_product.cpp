#include "cpu/tiled_product.h"

#include "cpu/threads.h"

namespace wootz::detail::cpu {

void TiledProduct::multiply(Index task, float* partial, const Workspace& space) const {
  TilePlace place = scheduler_.place(task);
  place.batch_index *= bundle_;
  for (Index i = 0; i < bundle_; ++i, ++place.batch_index) multiply(place, partial, space);
}

void TiledProduct::multiply(const TilePlace& place, float* partial, const Workspace& space) const {
  Tile tile = scheduler_.tile(place);
  std::optional<ConvTile> conv;
  if (conv_ != nullptr) attach(conv.emplace(), tile, place);
  std::optional<CodedBlock> coded_a;
  std::optional<CodedBlock> coded_b;
  const auto decode = [&](const CodedOperand& coded, bool as_a) {
    (as_a ? tile.coded_a : tile.coded_b) =
        &(as_a ? coded_a : coded_b)
             .emplace(coded.at(offset_of(problem_.batch, coded.positions, place.batch_index),
                               place.part * plan_.tile.k, as_a ? place.row : place.column));
  };
  if (coded_ != nullptr) decode(*coded_, plan_.transposes);
  if (coded_ != nullptr && coded_->lhs != nullptr) decode(*coded_->lhs, !plan_.transposes);
  if (scheduler_.parts() > 1) {
    tile.epilogue = partial_epilogue(partial, place);
    if (conv) conv->rows = conv->columns = nullptr;
  }
  plan_.main_loop(tile, space);
}

Tile TiledProduct::plain_tile(Index task, float* partial) const {
  const TilePlace place = scheduler_.place(task);
  Tile tile = scheduler_.tile(place);
  if (scheduler_.parts() > 1) tile.epilogue = partial_epilogue(partial, place);
  return tile;
}

void TiledProduct::join(float* partial) const {
  if (scheduler_.parts() == 1) return;
  // Rows that are neighbours in the output are transposed together.
  const Index height = problem_.out.row_stride == 1 ? line_words : 1;
  const Index strips = ceil_div(problem_.m, height);
  parallel_for(problem_.batch_count() * strips, plan_.workers, [&](Index task, int /*worker*/) {
    const TilePlace place{task / strips, task % strips * height, 0, 0};
    const Index rows = std::min(height, problem_.m - place.row);
    const Accumulators total = sums_at(partial, place);
    for (Index part = 1; part < scheduler_.parts(); ++part) {
      for (Index row = 0; row < rows; ++row) {
        const float* addend = sums_at(partial, {place.batch_index, place.row + row, 0, part}).data;
        float* const sum = total.at(row, 0).data;
        for (Index column = 0; column < problem_.n; ++column) sum[column] += addend[column];
      }
    }
    Tile tile{.m = rows,
              .n = problem_.n,
              .epilogue = epilogue_of(problem_, place.batch_index).at(place.row, 0)};
    ConvTile conv;
    if (conv_ != nullptr) attach(conv, tile, place);
    plan_.kernels->finish_rows(tile, 0, rows, total);
  });
}

Accumulators TiledProduct::sums_at(float* partial, const TilePlace& place) const {
  const Index matrix = place.batch_index * scheduler_.parts() + place.part;
  return Accumulators{partial, stride_}.at(matrix * problem_.m + place.row, place.column);
}

Epilogue TiledProduct::partial_epilogue(float* partial, const TilePlace& place) const {
  return {.out = {sums_at(partial, place).data, DType::float32, stride_, 1}};
}

void TiledProduct::attach(ConvTile& conv, Tile& tile, const TilePlace& place) const {
  conv = {.sums_pixels = conv_->sums_pixels,
          .broadcasts_a = conv_->broadcasts_a,
          .first_row = place.row,
          .first_column = place.column,
          .first_k = place.part * plan_.tile.k};
  tile.conv = &conv;
  const Tile whole = whole_tile(problem_, place.batch_index);
  if (conv_->a) {
    conv.a = &*conv_->a;
    tile.a = {whole.a.data, whole.a.dtype};
    const ConvAxis& x = conv.a->axes[2];
    const Index step = std::min(x.stride, x.input) * x.input_stride;
    // The hardware predicts windows that are less than a cache line apart.
    if (!conv.a->along_pixels && !conv.sums_pixels && step * tile.a.element_bytes() >= line_bytes) {
      tile.a.row_stride = step;
      tile.a.column_stride = conv.a->channel_stride;
    }
  }
  if (conv_->b) {
    conv.b = &*conv_->b;
    tile.b = whole.b;
  }
  if (conv_->rows) {
    conv.rows = &*conv_->rows;
    conv.columns = &*conv_->columns;
    const Block& out = whole.epilogue.out;
    tile.epilogue.out = {out.data, out.dtype, conv.rows->strides[0], conv.columns->strides[0]};
  }
}

}  // namespace wootz::detail::cpu
