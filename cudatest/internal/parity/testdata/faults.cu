// Kernels that are sound when bad is 0, and have one fault when it is 1. Each runs as 2 blocks of
// 64 threads, with 256 bytes of dynamic shared memory, on an array of 511 bytes. The arguments of
// SEEDED are the name and how the simulator's message must start. It must name the line marked "here".
#ifndef __CUDACC_RTC__
#include <assert.h>
#endif

#define SEEDED(name, ...) extern "C" __global__ void name(int *data, int bad)
#define T threadIdx.x

SEEDED(read_one_byte_past, "illegal address") {
  if (T == 5) data[blockIdx.x] = ((char *)data)[510 + bad];  // here
}

SEEDED(write_partly_past, "illegal address") {
  int i = blockIdx.x * 64 + T;
  if (i < 127 + bad) data[i] = i;  // here
}

SEEDED(write_before_start, "illegal address") {
  data[blockIdx.x * 63 + (int)T % 63 - bad] = 1;  // here
}

SEEDED(atomic_past, "illegal address") {
  atomicAdd(&data[126 + 2 * bad], 1);  // here
}

SEEDED(null_pointer, "illegal address") {
  *(int *)((unsigned long long)data * (1 - bad)) = 1;  // here
}

SEEDED(misaligned_word, "misaligned address") {
  *(int *)((char *)data + 4 + 2 * bad) = 1;  // here
}

SEEDED(misaligned_vector, "misaligned address") {
  int4 v = __ldg((int4 *)(data + 4 + 2 * bad));  // here
  data[0] = v.x + v.y + v.z + v.w;
}

SEEDED(misaligned_shared, "misaligned address") {
  __shared__ volatile int s[66];
  *(volatile int *)((volatile char *)(s + T) + bad) = 1;  // here
}

SEEDED(dynamic_shared_past, "illegal address") {
  extern __shared__ int dynamic[];
  dynamic[T + bad] = T;  // here
  __syncthreads();
  data[T] = dynamic[63 - T];
}

SEEDED(shared_into_neighbour, "illegal address") {
  __shared__ int first[64], second[64];
  second[T] = first[T] = T;
  __syncthreads();
  data[T] = first[T + bad] + second[63 - T];  // here
}

SEEDED(local_past, "illegal address") {
  volatile int own[8];
  for (int i = 0; i < 8; i++) own[i] = i;
  data[T] = own[T % 8 + bad];  // here
}

SEEDED(read_after_write, "shared memory race") {
  __shared__ int s[64];
  s[T] = T;
  if (!bad) __syncthreads();
  data[T] = s[63 - T];  // here
}

SEEDED(write_after_read, "shared memory race") {
  __shared__ int s[64];
  s[T] = T;
  __syncthreads();
  int other = s[63 - T];
  if (!bad) __syncthreads();
  s[T] = other;  // here
  __syncthreads();
  data[T] = s[T / 2];
}

SEEDED(write_after_write, "shared memory race") {
  __shared__ int winner;
  if (T == 0 || bad && T == 40) winner = T;  // here
  __syncthreads();
  if (T == 1) data[0] = winner;
}

SEEDED(race_within_warp, "shared memory race") {
  __shared__ int s[64];
  s[T] = T;
  if (!bad) __syncwarp();
  data[T] = s[T ^ 1];  // here
}

SEEDED(shuffle_for_a_barrier, "shared memory race") {
  __shared__ int s[64];
  s[T] = T;
  int other = __shfl_xor_sync(~0u, T, 1);
  if (!bad) __syncwarp();
  data[T] = s[other];  // here
}

SEEDED(warp_barrier_too_narrow, "shared memory race") {
  __shared__ int s[64];
  s[T] = T;
  __syncwarp(bad ? 0xffffu << (T & 16) : ~0u);
  data[T] = s[T ^ 16];  // here
}

SEEDED(warp_barrier_across_warps, "shared memory race") {
  __shared__ int s[64];
  s[T] = T;
  __syncwarp();
  data[T] = s[T ^ (bad ? 32 : 16)];  // here
}

SEEDED(race_on_one_byte, "shared memory race") {
  __shared__ int s[16];
  if (bad && T == 63) data[64] = s[0];
  ((char *)s)[T] = T;  // here
  __syncthreads();
  data[T] = s[T / 4];
}

SEEDED(counter_without_atomic, "shared memory race") {
  __shared__ int count;
  if (T == 0) count = 0;
  __syncthreads();
  if (bad) count += T;  // here
  else atomicAdd(&count, T);
  __syncthreads();
  data[T] = count;
}

SEEDED(atomic_before_clearing, "shared memory race") {
  __shared__ int bins[64];
  bins[T] = 0;
  if (!bad) __syncthreads();
  atomicAdd(&bins[T % 8], 1);  // here
  __syncthreads();
  data[T] = bins[T];
}

SEEDED(unequal_flags, "shared memory race") {
  __shared__ int flag;
  flag = bad ? T : 1;  // here
  __syncthreads();
  data[T] = ((volatile int *)&flag)[0];
}

SEEDED(lane_outside_its_mask, "bad barrier") {
  if (T % 32 < 16 + bad) __syncwarp(0xffff);  // here
}

SEEDED(failing_assert, "failed assertion") {
  assert(T != 37 || !bad);  // here
}

SEEDED(trapping, "trap") {
  if (bad && T == 3) __trap();  // here
}
