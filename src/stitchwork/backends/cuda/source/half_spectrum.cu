// cuFFT overwrites a half spectrum as it transforms it, so it gets a copy. It also relies on the
// symmetry of the two planes that are their own mirror images, so those are made symmetric.
//
// The spectrum is of signals `[depth, height, length]`. The includer defines `Value`.

extern "C" __global__ void copy_half_spectrum(const Value* source, Value* copy, int64 count,
                                              int64 depth, int64 height, int64 length) {
  const int64 n = int64(blockIdx.x) * blockDim.x + threadIdx.x, entries = length / 2 + 1;
  if (n >= count) return;
  Value parts[2], mirrored[2];
  load_vector(parts, source + 2 * n, true);
  if (const int64 x = n % entries; x == 0 || 2 * x == length) {
    const int64 y = n / entries % height, z = n / entries / height % depth;
    const int64 rows_away = ((depth - z) % depth - z) * height + (height - y) % height - y;
    load_vector(mirrored, source + 2 * (n + rows_away * entries), true);
    parts[0] = parts[0] / 2 + mirrored[0] / 2;
    parts[1] = rows_away == 0 ? 0 : parts[1] / 2 - mirrored[1] / 2;
  }
  store_vector(copy + 2 * n, parts);
}
