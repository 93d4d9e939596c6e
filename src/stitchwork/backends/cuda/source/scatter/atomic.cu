// A scatter by the hardware's own atomics, whose order matters only to a sum of floats.
//
// The includer also defines `Signed`, `FOLD` and `start`, the bits of the fold of no updates.

enum Fold { ADD, MAXIMUM, MINIMUM, FMAX, FMIN };

template <bool IsMaximum, class T>
__device__ void keep_extreme(T* target, T value) {
  IsMaximum ? atomicMax(target, value) : atomicMin(target, value);
}

// Floats of one sign order as their bits do, with a NaN beyond each infinity.
template <Fold fold>
__device__ void keep_float_extreme(Value* target, Value value) {
  constexpr bool is_maximum = fold == MAXIMUM || fold == FMAX;
  if (value != value && (fold == FMAX || fold == FMIN)) return;
  const Bits bits = value != value ? ~Bits(0) >> is_maximum : bitcast<Bits>(value);
  if (Signed(bits) >= 0) {
    keep_extreme<is_maximum>(reinterpret_cast<Signed*>(target), Signed(bits));
  } else {
    keep_extreme<!is_maximum>(reinterpret_cast<Bits*>(target), bits);
  }
}

template <Fold fold, class T>
__device__ void combine_into(T* target, T value) {
  constexpr bool is_float = T(0.5) != 0;
  if constexpr (fold == ADD && is_float) {
    atomicAdd(target, value);
  } else if constexpr (fold == ADD) {
    atomicAdd(reinterpret_cast<Bits*>(target), Bits(value));
  } else if constexpr (is_float) {
    keep_float_extreme<fold>(target, value);
  } else {
    keep_extreme<fold == MAXIMUM>(target, value);
  }
}

extern "C" __global__ void clear(PARAMETERS) {
  const int64 n = thread_number();
  if (n < outer * length * inner) result[n] = bitcast<Value>(start);
}

extern "C" __global__ void combine(PARAMETERS) {
  const Update update = OWN_UPDATE;
  if (update.target >= 0) combine_into<FOLD>(result + update.target, update.value);
}
