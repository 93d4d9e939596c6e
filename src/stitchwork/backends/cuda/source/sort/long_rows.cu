// One pass of a radix sort over rows of many tiles. The kernels run in the order below, and no
// block waits for another. `counts` has a number for each row, digit and tile.

extern "C" __global__ void __launch_bounds__(1024)
    count_digits(const Bits* x, uint32* counts, uint32 length, uint32 tiles, int shift) {
  __shared__ uint32 counters[DIGITS];
  const Tile tile(tiles);
  Bits items[ITEMS];
  tile.load(items, x, length, PADDING);
  for (uint32 digit = threadIdx.x; digit < DIGITS; digit += blockDim.x) counters[digit] = 0;
  __syncthreads();
  EACH(item, ITEMS) atomicAdd(counters + digit_of(key_of(items[item]), shift), 1);
  __syncthreads();
  for (uint32 digit = threadIdx.x; digit < DIGITS; digit += blockDim.x) {
    counts[(tile.row * DIGITS + digit) * tiles + tile.number] = counters[digit];
  }
}

// Adds to each count those of the earlier tiles. A warp takes one digit of one row.
extern "C" __global__ void accumulate(uint32* counts, uint32 tiles) {
  counts += (int64(blockIdx.x) * warps() + warp()) * tiles;
  uint32 carried = 0;
  for (uint32 start = 0; start < tiles; start += DIGITS) {
    const uint32 first = start + lane() * DIGITS_PER_LANE;
    Counters own;
    EACH(k, DIGITS_PER_LANE) own.at[k] = first + k < tiles ? counts[first + k] : 0;
    const Counters before = sums_before(own);
    EACH(k, DIGITS_PER_LANE) {
      own.at[k] += carried + before.at[k];
      if (first + k < tiles) counts[first + k] = own.at[k];
    }
    carried = __shfl_sync(WHOLE_WARP, own.at[DIGITS_PER_LANE - 1], 31);
  }
}

// A tile is sorted before it is written, so that neighbouring threads write neighbours.
// The first pass has no `origins`, and the last may have no `sorted`. Rows are cut to `count`.
extern "C" __global__ void __launch_bounds__(1024)
    distribute(const Bits* x, const uint32* origins, Bits* sorted, uint32* sorted_origins,
               const uint32* counts, uint32 length, uint32 tiles, int shift, uint32 count) {
  extern __shared__ __align__(16) uint32 shared[];
  __shared__ __align__(16) uint32 end_in_row[DIGITS];
  const TileSorter<uint32> sorter(shared);
  const Tile tile(tiles);
  Bits items[ITEMS];
  uint32 positions[ITEMS];
  tile.load(items, x, length, PADDING);
  EACH(item, ITEMS) positions[item] = tile.start + slot_of(item);
  if (gives_positions && origins) tile.load(positions, origins, length, 0u);

  if (warp() == 0) {
    counts += (tile.row * DIGITS + lane() * DIGITS_PER_LANE) * tiles;
    Counters totals;
    EACH(k, DIGITS_PER_LANE) totals.at[k] = counts[k * tiles + tiles - 1];
    Counters ends;
    EACH(k, DIGITS_PER_LANE) ends.at[k] = counts[k * tiles + tile.number];
    const Counters starts = sums_before(totals);
    EACH(k, DIGITS_PER_LANE) ends.at[k] += starts.at[k];
    lane_share(end_in_row) = ends;
  }

  const auto digit_in = [=](Bits item) { return digit_of(key_of(item), shift); };
  sorter.sort(items, positions, digit_in);

  EACH(item, ITEMS) {
    const uint32 digit = digit_in(items[item]);
    const uint32 rank = end_in_row[digit] - (sorter.end_of(digit) - slot_of(item));
    if (rank < count && sorted) sorted[tile.row * count + rank] = items[item];
    if (rank < count && gives_positions) sorted_origins[tile.row * count + rank] = positions[item];
  }
}
