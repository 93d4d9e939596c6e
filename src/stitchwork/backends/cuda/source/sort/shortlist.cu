// The `count` least keys of each tile and their positions, in the order of the row.

// The chosen keys are those whose high bits are below `prefix`, and the first few that tie with it.
struct Cut {
  Bits prefix;
  int shift;
  uint32 ties;
};

// Settles one digit after another, the most significant first, until all ties are wanted.
__device__ __forceinline__ Cut find_cut(const Bits (&keys)[ITEMS], uint32 count) {
  __shared__ __align__(16) uint32 counters[sizeof(Bits) * DIGITS];
  for (uint32 k = threadIdx.x; k < sizeof(Bits) * DIGITS; k += blockDim.x) counters[k] = 0;
  __syncthreads();

  Cut cut = {0, KEY_BITS, count};
  for (uint32* histogram = counters;; histogram += DIGITS) {
    cut.shift -= DIGIT_BITS;
    cut.prefix = uint64(cut.prefix) << DIGIT_BITS;
    EACH(item, ITEMS) {
      const Bits digit = keys[item] >> cut.shift ^ cut.prefix;
      if (digit < DIGITS) atomicAdd(histogram + digit, 1);
    }
    __syncthreads();

    const Counters before = sums_before(lane_share(histogram));
    uint32 passed = 0, ahead = 0;
    EACH(k, DIGITS_PER_LANE) {
      if (before.at[k] < cut.ties) passed = k + 1, ahead = before.at[k];
    }
    const uint32 digit = __reduce_add_sync(WHOLE_WARP, passed) - 1;
    cut.prefix |= digit;
    cut.ties -= __reduce_max_sync(WHOLE_WARP, ahead);
    if (cut.shift == 0 || histogram[digit] == cut.ties) return cut;
  }
}

extern "C" __global__ void __launch_bounds__(1024)
    shortlist(const Bits* x, Bits* chosen, uint32* origins, uint32 length, uint32 tiles,
              uint32 count) {
  const Tile tile(tiles);
  Bits keys[ITEMS];
  tile.load(keys, x, length, PADDING);
  EACH(item, ITEMS) keys[item] = key_of(keys[item]);
  const Cut cut = find_cut(keys, count);

  // One word counts the keys below the cut, and above them those that tie with it.
  constexpr uint32 BELOW = 1, TIE = 1 << 16;
  __shared__ uint32 tallies[32];
  uint32 tally = 0;
  EACH(item, ITEMS) {
    const Bits high = keys[item] >> cut.shift;
    tally += high < cut.prefix ? BELOW : high == cut.prefix ? TIE : 0;
  }
  tallies[warp()] = __reduce_add_sync(WHOLE_WARP, tally);
  __syncthreads();
  tally = __reduce_add_sync(WHOLE_WARP, lane() < warp() ? tallies[lane()] : 0);

  EACH(item, ITEMS) {
    const Bits high = keys[item] >> cut.shift;
    if (!__any_sync(WHOLE_WARP, high <= cut.prefix)) continue;
    const uint32 below = __ballot_sync(WHOLE_WARP, high < cut.prefix);
    const uint32 tied = __ballot_sync(WHOLE_WARP, high == cut.prefix);
    const uint32 ties = tally / TIE + count_earlier(tied);
    if (high < cut.prefix || (high == cut.prefix && ties < cut.ties)) {
      const uint32 rank = tally % TIE + count_earlier(below) + min(ties, cut.ties);
      chosen[int64(blockIdx.x) * count + rank] = keys[item];
      origins[int64(blockIdx.x) * count + rank] = tile.start + slot_of(item);
    }
    tally += __popc(below) * BELOW + __popc(tied) * TIE;
  }
}
