// The usual parallel algorithms.
#include "program.h"

PROGRAM(tree_reduction, "37", "256", 1024, 37, "exact") {
  extern __shared__ unsigned partial[];
  unsigned sum = 0;
  for (int i = THREAD; i < 65001; i += gridDim.x * blockDim.x) sum += in[i];
  partial[threadIdx.x] = sum;
  for (int stride = blockDim.x / 2; stride > 0; stride /= 2) {
    __syncthreads();
    if (threadIdx.x < stride) partial[threadIdx.x] += partial[threadIdx.x + stride];
  }
  if (threadIdx.x == 0) out[blockIdx.x] = partial[0];
}

PROGRAM(shuffle_reduction, "8", "1024", 0, 8, "exact") {
  __shared__ float warps[32];
  float sum = unit(in[THREAD]);
  for (int d = 16; d > 0; d /= 2) sum = __fadd_rn(sum, __shfl_down_sync(~0u, sum, d));
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  sum = warps[threadIdx.x];
  for (int d = 16; d > 0; d /= 2) sum = __fadd_rn(sum, __shfl_xor_sync(~0u, sum, d));
  if (threadIdx.x == 0) out[blockIdx.x] = __float_as_uint(sum);
}

// The block that finishes last adds up what the others left.
PROGRAM(last_block_reduction, "50", "96", 0, 52, "exact") {
  __shared__ bool last;
  atomicAdd(&out[2 + blockIdx.x], in[THREAD]);
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) last = atomicInc(&out[1], gridDim.x) == gridDim.x - 1;
  __syncthreads();
  if (last && threadIdx.x < gridDim.x) atomicAdd(&out[0], ((volatile unsigned *)out)[2 + threadIdx.x]);
}

PROGRAM(tree_scan, "3", "256", 0, 1536, "exact") {
  __shared__ unsigned s[512];
  int t = threadIdx.x, offset = 1;
  s[2 * t] = in[2 * THREAD], s[2 * t + 1] = in[2 * THREAD + 1];
  for (int d = 256; d > 0; d /= 2, offset *= 2) {
    __syncthreads();
    if (t < d) s[offset * (2 * t + 2) - 1] += s[offset * (2 * t + 1) - 1];
  }
  if (t == 0) s[511] = 0;
  for (int d = 1; d < 512; d *= 2) {
    offset /= 2;
    __syncthreads();
    if (t < d) {
      unsigned left = s[offset * (2 * t + 1) - 1];
      s[offset * (2 * t + 1) - 1] = s[offset * (2 * t + 2) - 1];
      s[offset * (2 * t + 2) - 1] += left;
    }
  }
  __syncthreads();
  ((uint2 *)out)[THREAD] = make_uint2(s[2 * t], s[2 * t + 1]);
}

// Each block waits for the total of the one before it.
PROGRAM(chained_scan, "100", "32", 0, 3402, "exact") {
  volatile unsigned *ready = out + 3200, *totals = out + 3301;
  unsigned sum = in[THREAD], before = 0;
  for (int d = 1; d < 32; d *= 2) {
    unsigned below = __shfl_up_sync(~0u, sum, d);
    if (threadIdx.x >= d) sum += below;
  }
  if (threadIdx.x == 31) {
    while (blockIdx.x > 0 && !ready[blockIdx.x]) {}
    __threadfence();
    before = totals[blockIdx.x];
    totals[blockIdx.x + 1] = before + sum;
    __threadfence();
    ready[blockIdx.x + 1] = 1;
  }
  out[THREAD] = sum + __shfl_sync(~0u, before, 31);
}

PROGRAM(bitonic_sort, "2", "512", 0, 1024, "exact") {
  __shared__ unsigned long long keys[512];
  unsigned t = threadIdx.x;
  keys[t] = (unsigned long long)in[THREAD] << 20 | t;
  for (unsigned k = 2; k <= 512; k *= 2) {
    for (unsigned j = k / 2; j > 0; j /= 2) {
      __syncthreads();
      unsigned other = t ^ j;
      if (other > t && (keys[t] > keys[other]) == ((t & k) == 0)) {
        unsigned long long kept = keys[t];
        keys[t] = keys[other], keys[other] = kept;
      }
    }
  }
  __syncthreads();
  out[THREAD] = keys[t] >> 4;
}

// Sorts bytes that lie side by side in shared memory, with only the warp's barrier.
PROGRAM(warp_sort, "2", "64", 0, 128, "exact") {
  __shared__ unsigned char bytes[64];
  unsigned t = threadIdx.x, lane = t % 32;
  bytes[t] = in[THREAD];
  for (int round = 0; round < 32; round++) {
    __syncwarp();
    if (lane % 2 == round % 2 && lane < 31 && bytes[t] > bytes[t + 1]) {
      unsigned char kept = bytes[t];
      bytes[t] = bytes[t + 1], bytes[t + 1] = kept;
    }
  }
  __syncwarp();
  out[THREAD] = bytes[t];
}

PROGRAM(insertion_sort, "1", "45", 0, 45, "exact") {
  short values[23];
  int n = 1 + threadIdx.x % 23;
  for (int i = 0; i < n; i++) {
    int j = i;
    short value = in[23 * THREAD + i];
    for (; j > 0 && values[j - 1] > value; j--) values[j] = values[j - 1];
    values[j] = value;
  }
  for (int i = 0; i < n; i++) out[THREAD] = 31 * out[THREAD] + values[i];
}

// Multiplies 50x70 by 70x40, so that the tiles at the edges are partly empty.
PROGRAM(tiled_product, "3,4", "16,16", 0, 2000, "exact") {
  __shared__ float a[16][16], b[16][16];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
  float sum = 0;
  for (int k = 0; k < 70; k += 16) {
    a[y][x] = row < 50 && k + x < 70 ? unit(in[row * 70 + k + x]) : 0;
    b[y][x] = column < 40 && k + y < 70 ? unit(in[4096 + (k + y) * 40 + column]) : 0;
    __syncthreads();
    for (int i = 0; i < 16; i++) sum = fmaf(a[y][i], b[i][x], sum);
    __syncthreads();
  }
  if (row < 50 && column < 40) out[row * 40 + column] = __float_as_uint(sum);
}

PROGRAM(transpose, "2,2,2", "8,4,2", 0, 2048, "exact") {
  __shared__ uint4 tile[8][9];
  int x = threadIdx.x, y = threadIdx.y + 4 * threadIdx.z, block = blockIdx.x + 2 * blockIdx.y + 4 * blockIdx.z;
  tile[y][x] = __ldg((const uint4 *)in + 64 * block + 8 * y + x);
  __syncthreads();
  ((uint4 *)out)[64 * block + 8 * y + x] = tile[x][y];
}

PROGRAM(softmax, "4", "128", 0, 1200, "f32 ulp 8") {
  __shared__ float warps[4];
  const unsigned *row = in + 300 * blockIdx.x;
  auto combine = [&](float x, bool sum) {
    for (int d = 16; d > 0; d /= 2) {
      float other = __shfl_xor_sync(~0u, x, d);
      x = sum ? x + other : fmaxf(x, other);
    }
    __syncthreads();
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = x;
    __syncthreads();
    return sum ? warps[0] + warps[1] + warps[2] + warps[3] : fmaxf(fmaxf(warps[0], warps[1]), fmaxf(warps[2], warps[3]));
  };
  float top = 0, total = 0;
  for (int i = threadIdx.x; i < 300; i += 128) top = fmaxf(top, 16 * unit(row[i]));
  top = combine(top, false);
  for (int i = threadIdx.x; i < 300; i += 128) total += expf(16 * unit(row[i]) - top);
  total = combine(total, true);
  for (int i = threadIdx.x; i < 300; i += 128) ((float *)out)[300 * blockIdx.x + i] = expf(16 * unit(row[i]) - top) / total;
}

PROGRAM(histogram, "12", "192", 0, 256, "exact") {
  __shared__ unsigned bins[256];
  for (int i = threadIdx.x; i < 256; i += blockDim.x) bins[i] = 0;
  __syncthreads();
  for (int i = THREAD; i < 100000; i += gridDim.x * blockDim.x) atomicAdd(&bins[((const unsigned char *)in)[i]], 1);
  __syncthreads();
  for (int i = threadIdx.x; i < 256; i += blockDim.x) atomicAdd(&out[i], bins[i]);
}

PROGRAM(compaction, "1", "160", 0, 162, "exact") {
  __shared__ int counts[5];
  unsigned value = in[THREAD], keep = value % 3 == 0, kept = __ballot_sync(~0u, keep), at = __popc(kept & ((1u << threadIdx.x % 32) - 1));
  if (threadIdx.x % 32 == 0) counts[threadIdx.x / 32] = __popc(kept);
  int total = __syncthreads_count(keep);
  for (int w = 0; w < threadIdx.x / 32; w++) at += counts[w];
  if (keep) out[at] = value;
  int verdicts = !!__syncthreads_and(value != 0) + 2 * !!__syncthreads_and(keep) + 4 * !!__syncthreads_or(keep);
  if (threadIdx.x == 0) out[160] = total, out[161] = verdicts;
}
