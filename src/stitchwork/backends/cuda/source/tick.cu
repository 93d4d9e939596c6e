// A kernel of one thread that notes the time in a profile's log.

struct Entry {
  int64 number, nanoseconds;
};

struct Log {
  int64 count, capacity;
  Entry* entries;
};

extern "C" __global__ void tick(Log* log, int64 number) {
  int64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  const int64 count = log->count++;
  if (count < log->capacity) log->entries[count] = {number, now};
}
