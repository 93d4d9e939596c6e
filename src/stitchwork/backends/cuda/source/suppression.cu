// Greedy suppression in one launch, with memory that is linear in the number of boxes.
//
// A *group* is 32 boxes in a row, one for each lane of a warp. A block decides `groups` of them. It
// first notes how its own boxes overlap. Then it tests them against the boxes that earlier blocks
// keep, as their verdicts arrive. What is left is settled from the notes, and sent on.
//
// Each group of the block has `groups` warps, which share out the groups that it is tested against.
// The includer defines `groups` and `Real`.

struct Box {
  Real low[2], high[2];
  int32 category;

  __device__ Real area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  // A NaN that `fmin` or `fmax` hides is in an area too, so the answer is still no.
  __device__ bool overlaps(const Box& other, Real threshold) const {
    Real sides[2];
    EACH(k, 2) sides[k] = fmin(high[k], other.high[k]) - fmax(low[k], other.low[k]);
    if (!(sides[0] > 0 && sides[1] > 0 && category == other.category)) return false;
    const Real shared = sides[0] * sides[1];
    return shared / (area() + other.area() - shared) > threshold;
  }
};

// Which of the `chosen` lanes' `others` overlap this thread's box.
__device__ uint32 overlapping(const Box& box, const Box& others, uint32 chosen, Real threshold) {
  uint32 found = 0;
  for (; chosen; chosen &= chosen - 1) {
    const int lane = __ffs(chosen) - 1;
    const Box other = shuffled(others, [=](uint32 x) { return __shfl_sync(~0u, x, lane); });
    if (box.overlaps(other, threshold)) found |= 1u << lane;
  }
  return found;
}

// A lane's `rivals` are earlier lanes, so each round settles at least one more.
__device__ uint32 survivors(bool is_alive, uint32 rivals) {
  uint32 kept = __ballot_sync(~0u, is_alive), before;
  do {
    before = kept;
    kept = __ballot_sync(~0u, is_alive && !(rivals & before));
  } while (kept != before);
  return kept;
}

extern "C" __global__ void __launch_bounds__(groups * groups * 32)
suppress(Mailbox<uint32>* verdicts, const Real* corners, const int32* classes, const int32* labels,
         const int32* counts, const Real* threshold_at, int32* result, uint32 entries,
         int64 length) {
  __shared__ uint32 rivals[groups][groups][32], beaten[groups][groups], kept_earlier[groups];
  const int64 entry = blockIdx.x % entries;
  const uint32 first_group = blockIdx.x / entries * groups, lane = threadIdx.x % 32;
  const uint32 own = threadIdx.x / 32 / groups, share = threadIdx.x / 32 % groups;
  const uint32 earlier_lanes = (1u << lane) - 1, number = (first_group + own) * 32 + lane;
  verdicts += entry * (gridDim.x / entries) * groups;
  corners += entry * 4 * length;
  classes += entry * length, labels += entry * length, result += entry * length;

  wait_for_turn();
  const uint32 count = counts[entry];
  const Real threshold = *threshold_at;
  if (share == 0 && count <= number && number < length) result[number] = -1;
  if (first_group * 32 >= count) return;

  const auto box_in = [=](uint32 group) {
    const uint32 n = min(group * 32 + lane, count - 1);
    const Real* at = corners + n;
    return Box{{at[0], at[length]}, {at[2 * length], at[3 * length]}, classes[n]};
  };
  const Box box = box_in(first_group + own);
  const uint32 relevant = share <= own ? ~0u : 0;
  const uint32 noted = overlapping(box, box_in(first_group + share), relevant, threshold);
  rivals[own][share][lane] = share == own ? noted & earlier_lanes : noted;

  uint32 is_beaten = number >= count, kept_count = 0;
  for (uint32 group = share; group < first_group; group += groups) {
    const Box others = box_in(group);
    const uint32 kept = __shfl_sync(~0u, lane == 0 ? verdicts[group].receive() : 0, 0);
    is_beaten |= overlapping(box, others, kept, threshold);
    kept_count += __popc(kept);
  }
  const uint32 beaten_lanes = __ballot_sync(~0u, is_beaten);
  if (lane == 0) beaten[own][share] = beaten_lanes;
  if (lane == 0 && own == 0) kept_earlier[share] = kept_count;
  __syncthreads();
  if (threadIdx.x >= 32) return;

  uint32 kept[groups];
  EACH(g, groups) {
    uint32 is_out = 0;
    EACH(k, groups) is_out |= beaten[g][k] >> lane & 1;
    EACH(k, g) is_out |= rivals[g][k][lane] & kept[k];
    kept[g] = survivors(!is_out, rivals[g][g][lane]);
    if (lane == 0) verdicts[first_group + g].send(kept[g]);
  }

  // Kept boxes fill the result from its start, and the others pad it from `count` down.
  kept_count = 0;
  EACH(k, groups) kept_count += kept_earlier[k];
  EACH(g, groups) {
    const uint32 n = (first_group + g) * 32 + lane;
    const uint32 place = kept_count + __popc(kept[g] & earlier_lanes);
    if (kept[g] >> lane & 1) {
      result[place] = labels[n];
    } else if (n < count) {
      result[count - 1 - (n - place)] = -1;
    }
    kept_count += __popc(kept[g]);
  }
}
