// Where all threads of a resident loop meet, and from then on see what the others have written.
//
// Together the blocks add 2^31 to `Watch::arrivals`, so the last to arrive flips its top bit and
// nothing needs a reset. Its lowest bit says that the host has asked to stop. Blocks may see that
// at different barriers, which does no harm: whoever sees it waits for nobody.

class Barrier {
 public:
  __device__ explicit Barrier(Watch* watch)
      : watch(watch), seen(watch->arrivals), last_look(watch->last_look) {}

  // Whether to go on.
  __device__ __forceinline__ bool meet() {
    if (gridDim.x > 1) __syncthreads();
    if (threadIdx.x == 0) gridDim.x > 1 ? wait_for_blocks() : look_alone();
    return !__syncthreads_or(threadIdx.x == 0 && seen & STOP);
  }

 private:
  static constexpr uint32 STOP = 1, ARRIVAL = 2, FLIP = 1u << 31;

  __device__ __forceinline__ void look_alone() {
    if (is_asked_to_stop(watch, last_look)) seen |= STOP;
  }

  __device__ __forceinline__ void wait_for_blocks() {
    uint32* arrivals = &watch->arrivals;
    const uint32 before = seen, share = blockIdx.x ? ARRIVAL : FLIP - ARRIVAL * (gridDim.x - 1);
    asm volatile("red.release.gpu.global.add.u32 [%0], %1;" ::"l"(arrivals), "r"(share) : "memory");
    if (blockIdx.x == 0 && is_asked_to_stop(watch, last_look)) atomicOr(arrivals, STOP);
    do {
      asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(arrivals) : "memory");
    } while (!((seen ^ before) & FLIP || seen & STOP));
  }

  Watch* watch;
  uint32 seen;
  uint64 last_look;
};
