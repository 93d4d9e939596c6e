// Elements as unsigned keys, which ascend in the order that is wanted.
//
// The includer defines `Bits` (the unsigned type of an element's size), `is_signed` (for integers),
// `INFINITE` (the bits of infinity, or 0 if there is none), `descending`, and `gives_positions`
// (whether the result says where elements come from, or holds them).

constexpr int KEY_BITS = 8 * sizeof(Bits);
constexpr Bits LAST_KEY = Bits(-1), SIGN = Bits(1) << (KEY_BITS - 1);

// Both zeros have one key, and so have all NaNs.
__device__ __forceinline__ Bits key_of(Bits element) {
  Bits key = is_signed ? element ^ SIGN : element;
  if constexpr (INFINITE != 0) {
    const Bits magnitude = element & ~SIGN;
    key = element & SIGN ? INFINITE - magnitude : INFINITE + magnitude;
    if (magnitude > INFINITE) key = LAST_KEY;
  }
  return descending ? ~key : key;
}

// An element with the last key. Put after a row, it stays there, since every method is stable.
constexpr Bits PADDING = INFINITE ? (descending ? SIGN | INFINITE : LAST_KEY)
                                  : (descending ? 0 : LAST_KEY) ^ (is_signed ? SIGN : 0);

__device__ __forceinline__ void put(void* result, int64 offset, Bits element, int32 position) {
  if constexpr (gives_positions) static_cast<int32*>(result)[offset] = position;
  else static_cast<Bits*>(result)[offset] = element;
}
