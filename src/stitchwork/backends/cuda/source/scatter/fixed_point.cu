// result[o, indices[o, j, i], i] += updates[o, j, i], with the same bits on every run.
//
// Atomic additions land in any order, which matters to floats but not to integers. So floats are
// added in fixed point, scaled for each element of the result by the greatest update it receives.
// That keeps more bits than the type has, so the error does not grow with the number of updates.
//
// The includer also defines `limbs`, the 64-bit words in a sum. The kernels run in the order below.

// In place of a sum that is not finite, its first limb tells which infinities were added.
constexpr uint64 POSITIVE = 1, NEGATIVE = 2;

// The bits of a limb that leave room for `count` additions.
__device__ int limb_bits(int64 count) { return __clzll(count) - 2; }

// The power of two that brings `peak` just within one limb.
__device__ int scale_for(double peak, int64 count) {
  return peak == 0 ? 0 : limb_bits(count) - 1 - ilogb(peak);
}

extern "C" __global__ void clear(PARAMETERS) {
  const int64 n = thread_number();
  if (n >= outer * length * inner) return;
  result[n] = 0;
  EACH(limb, limbs) sums[n * limbs + limb] = 0;
}

// Until `finish`, the result holds the greatest magnitudes. They order as their bits do.
extern "C" __global__ void find_peaks(PARAMETERS) {
  const Update update = OWN_UPDATE;
  if (update.target < 0) return;
  Bits* peak = reinterpret_cast<Bits*>(result) + update.target;
  const Bits magnitude = bitcast<Bits>(update.value) << 1 >> 1;
  if (magnitude > *peak) atomicMax(peak, magnitude);
}

extern "C" __global__ void add(PARAMETERS) {
  const Update update = OWN_UPDATE;
  if (update.target < 0) return;
  uint64* sum = sums + update.target * limbs;
  const double peak = result[update.target], value = update.value;
  if (isfinite(peak)) {
    double rest = ldexp(value, scale_for(peak, count));
    EACH(limb, limbs) {
      atomicAdd(sum + limb, uint64(llrint(rest)));
      rest = ldexp(rest - rint(rest), limb_bits(count));
    }
  } else if (!isfinite(value)) {
    atomicOr(sum, value > 0 ? POSITIVE : value < 0 ? NEGATIVE : POSITIVE | NEGATIVE);
  }
}

extern "C" __global__ void finish(PARAMETERS) {
  const int64 n = thread_number();
  if (n >= outer * length * inner) return;
  const uint64* sum = sums + n * limbs;
  const double peak = result[n];
  if (isfinite(peak)) {
    double total = 0;
    EACH(limb, limbs) total += ldexp(double(int64(sum[limb])), -limb * limb_bits(count));
    result[n] = Value(ldexp(total, -scale_for(peak, count)));
  } else {
    result[n] = Value((sum[0] & POSITIVE ? peak : 0) - (sum[0] & NEGATIVE ? peak : 0));
  }
}
