// result[o, indices[o, j, i], i] += updates[o, j, i], with the same bits on every run.
//
// Atomic additions land in any order, which matters to floats but not to integers. So floats are
// added in fixed point, scaled for each element of the result by the greatest update it receives.
// That keeps more bits than the type has, so the error does not grow with the number of updates.
//
// The includer defines `Value`, `Bits` (an unsigned type of its size, if it is a float),
// `is_float` and `limbs` (the 64-bit words in a sum). The kernels run in the order below.

struct Strides {
  int64 outer, middle, inner;
};

#define PARAMETERS                                                                             \
  const Value *updates, const int64 *indices, Value *result, uint64 *sums, int64 outer,        \
      int64 count, int64 inner, int64 length, int64 update_outer, int64 update_middle,         \
      int64 update_inner, int64 index_outer, int64 index_middle, int64 index_inner

#define OWN_UPDATE                                                                             \
  own_update(updates, {update_outer, update_middle, update_inner}, indices,                    \
             {index_outer, index_middle, index_inner}, outer, count, inner, length)

struct Update {
  Value value;
  int64 target;  // An offset in the result, or -1 if there is nothing to add.
};

// In place of a sum that is not finite, its first limb tells which infinities were added.
constexpr uint64 POSITIVE = 1, NEGATIVE = 2;

__device__ int64 thread_number() { return int64(blockIdx.x) * blockDim.x + threadIdx.x; }

__device__ Update own_update(const Value* updates, Strides u, const int64* indices, Strides x,
                             int64 outer, int64 count, int64 inner, int64 length) {
  const int64 n = thread_number(), i = n % inner, j = n / inner % count, o = n / inner / count;
  if (o >= outer) return {0, -1};
  const int64 index = indices[o * x.outer + j * x.middle + i * x.inner];
  if (index < 0 || index >= length) return {0, -1};
  return {updates[o * u.outer + j * u.middle + i * u.inner], (o * length + index) * inner + i};
}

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
  if (!is_float || update.target < 0) return;
  Bits bits = 0;
  memcpy(&bits, &update.value, sizeof(Value));
  atomicMax(reinterpret_cast<Bits*>(result) + update.target, bits << 1 >> 1);
}

extern "C" __global__ void add(PARAMETERS) {
  const Update update = OWN_UPDATE;
  if (update.target < 0) return;
  uint64* sum = sums + update.target * limbs;
  const double peak = result[update.target], value = update.value;
  if (!is_float) {
    atomicAdd(sum, uint64(update.value));
  } else if (isfinite(peak)) {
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
  if (!is_float) {
    result[n] = Value(sum[0]);
  } else if (isfinite(peak)) {
    double total = 0;
    EACH(limb, limbs) total += ldexp(double(int64(sum[limb])), -limb * limb_bits(count));
    result[n] = Value(ldexp(total, -scale_for(peak, count)));
  } else {
    result[n] = Value((sum[0] & POSITIVE ? peak : 0) - (sum[0] & NEGATIVE ? peak : 0));
  }
}
