// cuFFT overwrites a half spectrum as it transforms it, so it gets a copy. It also takes for
// granted that the entries which are their own conjugates are real. The includer defines `Value`.

extern "C" __global__ void copy_half_spectrum(const Value* source, Value* copy, int64 count,
                                              int64 length) {
  const int64 n = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (n >= count) return;
  const int64 entry = n % (length / 2 + 1);
  Value parts[2];
  load_vector(parts, source + 2 * n, true);
  if (entry == 0 || 2 * entry == length) parts[1] = 0;
  store_vector(copy + 2 * n, parts);
}
