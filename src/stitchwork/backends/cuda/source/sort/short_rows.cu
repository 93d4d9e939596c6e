// A row is one tile, which its block sorts digit by digit, the least significant first.

extern "C" __global__ void __launch_bounds__(1024)
    sort_rows(const Bits* x, void* result, uint32 length, uint32 count) {
  extern __shared__ __align__(16) uint32 shared[];
  const TileSorter<uint16> sorter(shared);
  const Tile tile(1);
  Bits items[ITEMS];
  uint32 positions[ITEMS];
  tile.load(items, x, length, PADDING);
  EACH(item, ITEMS) {
    positions[item] = slot_of(item);
    // A key cannot be turned back into its element, so only positions may travel with keys.
    if (gives_positions) items[item] = key_of(items[item]);
  }

#pragma unroll 1
  for (int shift = 0; shift < KEY_BITS; shift += DIGIT_BITS) {
    sorter.sort(items, positions,
                [=](Bits item) { return digit_of(gives_positions ? item : key_of(item), shift); });
  }

  EACH(item, ITEMS) {
    const uint32 rank = slot_of(item);
    if (rank < count) put(result, tile.row * count + rank, items[item], positions[item]);
  }
}
