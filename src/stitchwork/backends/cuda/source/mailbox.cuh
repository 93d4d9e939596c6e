// How a block hands a value to later blocks of its launch.
//
// Blocks start in the order of their numbers, so one may wait for any that is before it. Each
// 32-bit word of the value travels with a flag of its own, which needs no fence.

template <class T>
struct Mailbox {
  static constexpr int count = (sizeof(T) + 3) / 4;
  static constexpr uint64 FULL = 1ull << 32;
  uint64 slots[count];

  __device__ void send(T value) {
    uint32 words[count] = {};
    memcpy(words, &value, sizeof value);
    EACH(k, count) {
      asm volatile("st.relaxed.gpu.u64 [%0], %1;" ::"l"(slots + k), "l"(FULL | words[k]));
    }
  }

  __device__ T receive() const {
    uint32 words[count];
    uint64 flags;
    do {
      flags = FULL;
      EACH(k, count) {
        uint64 slot;
        asm volatile("ld.relaxed.gpu.u64 %0, [%1];" : "=l"(slot) : "l"(slots + k));
        words[k] = slot, flags &= slot;
      }
    } while (!flags);
    T value;
    memcpy(&value, words, sizeof value);
    return value;
  }
};

extern "C" __global__ void empty_mailboxes(uint64* slots, int64 count) {
  wait_for_turn();
  const int64 n = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (n < count) slots[n] = 0;
}
