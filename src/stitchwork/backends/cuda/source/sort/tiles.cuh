// A tile is a stretch of a row in a block's registers, `ITEMS` elements to a thread.
// Blocks may have any number of warps.

constexpr int DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, DIGITS_PER_LANE = DIGITS / 32;
constexpr uint32 WHOLE_WARP = ~0u;

__device__ __forceinline__ uint32 lane() { return threadIdx.x % 32; }
__device__ __forceinline__ uint32 warp() { return threadIdx.x / 32; }
__device__ __forceinline__ uint32 warps() { return blockDim.x / 32; }
__device__ __forceinline__ uint32 tile_size() { return blockDim.x * ITEMS; }
__device__ __forceinline__ uint32 count_earlier(uint32 lanes) {
  return __popc(lanes & ((1u << lane()) - 1));
}

// Where one of this thread's items is in the tile.
__device__ __forceinline__ uint32 slot_of(int item) {
  return warp() * (32 * ITEMS) + lane() + item * 32;
}

__device__ __forceinline__ uint32 digit_of(Bits key, int shift) {
  return uint32(key >> shift) % DIGITS;
}

// Which tile a block has, when each row has `tiles` of them.
struct Tile {
  int64 row;
  uint32 number, start;

  __device__ explicit Tile(uint32 tiles)
      : row(blockIdx.x / tiles), number(blockIdx.x % tiles), start(number * tile_size()) {}

  template <class T>
  __device__ __forceinline__ void load(T (&items)[ITEMS], const T* x, uint32 length, T pad) const {
    const T* first = x + row * length + start + slot_of(0);
    const int left = length - start - slot_of(0);
    EACH(item, ITEMS) items[item] = item * 32 < left ? first[item * 32] : pad;
  }
};

// One lane's share of a warp's `DIGITS` counters.
struct alignas(16) Counters {
  uint32 at[DIGITS_PER_LANE];
};

__device__ __forceinline__ Counters& lane_share(uint32* counters) {
  return reinterpret_cast<Counters*>(counters)[lane()];
}

// For each counter, the sum of those before it in the warp.
__device__ __forceinline__ Counters sums_before(Counters counts) {
  uint32 own = 0;
  EACH(k, DIGITS_PER_LANE) own += counts.at[k];
  uint32 sum = own;
  EACH(step, 5) {
    const uint32 earlier = __shfl_up_sync(WHOLE_WARP, sum, 1 << step);
    if (lane() >= 1 << step) sum += earlier;
  }
  Counters sums = {{sum - own}};
  EACH(k, DIGITS_PER_LANE - 1) sums.at[k + 1] = sums.at[k] + counts.at[k];
  return sums;
}

// The lanes that have the same digit. This is faster than `__match_any_sync` unless few differ.
__device__ __forceinline__ uint32 lanes_with(uint32 digit) {
  uint32 lanes = WHOLE_WARP;
  EACH(bit, DIGIT_BITS) {
    uint32 alike;
    asm volatile(
        "{ .reg .pred set; setp.ne.u32 set, %1, 0; vote.sync.ballot.b32 %0, set, -1;"
        "  @!set not.b32 %0, %0; }"
        : "=r"(alike) : "r"(digit & 1 << bit));
    lanes &= alike;
  }
  return lanes;
}

// Puts a tile in order of one digit, through shared memory. Equal digits keep their order.
template <class Position>
class TileSorter {
 public:
  __device__ explicit TileSorter(uint32* shared)
      : totals(shared),
        counters(shared + DIGITS),
        moved_items(reinterpret_cast<Bits*>(counters + warps() * DIGITS)),
        moved_positions(reinterpret_cast<Position*>(moved_items + tile_size())) {}

  template <class Digit>
  __device__ __forceinline__ void sort(Bits (&items)[ITEMS], uint32 (&positions)[ITEMS],
                                       Digit digit_in) const {
    uint32* next_slot = counters + warp() * DIGITS;
    lane_share(next_slot) = {};
    __syncwarp();
    EACH(item, ITEMS) atomicAdd(next_slot + digit_in(items[item]), 1);
    turn_counts_into_slots();

    EACH(item, ITEMS) {
      const uint32 digit = digit_in(items[item]), peers = lanes_with(digit);
      const uint32 slot = next_slot[digit] + count_earlier(peers);
      __syncwarp();
      if (peers >> lane() == 1) next_slot[digit] = slot + 1;
      moved_items[slot] = items[item];
      if (gives_positions) moved_positions[slot] = positions[item];
      __syncwarp();
    }
    __syncthreads();
    EACH(item, ITEMS) {
      items[item] = moved_items[slot_of(item)];
      if (gives_positions) positions[item] = moved_positions[slot_of(item)];
    }
  }

  // After `sort`, the slot that follows the last one with this digit.
  __device__ __forceinline__ uint32 end_of(uint32 digit) const {
    return counters[(warps() - 1) * DIGITS + digit];
  }

 private:
  // A warp's items go after all lower digits, and after earlier warps' items with the same digit.
  __device__ __forceinline__ void turn_counts_into_slots() const {
    __syncthreads();
    for (uint32 digit = threadIdx.x; digit < DIGITS; digit += blockDim.x) {
      uint32 sum = 0;
      for (uint32 k = 0; k < warps(); ++k) {
        const uint32 count = counters[k * DIGITS + digit];
        counters[k * DIGITS + digit] = sum;
        sum += count;
      }
      totals[digit] = sum;
    }
    __syncthreads();
    Counters& own = lane_share(counters + warp() * DIGITS);
    Counters slots = sums_before(lane_share(totals));
    const Counters earlier = own;
    EACH(k, DIGITS_PER_LANE) slots.at[k] += earlier.at[k];
    own = slots;
    __syncwarp();
  }

  uint32 *totals, *counters;
  Bits* moved_items;
  Position* moved_positions;
};
