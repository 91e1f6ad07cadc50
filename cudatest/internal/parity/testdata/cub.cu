// CUB's primitives for blocks and warps.
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>

#include "program.h"

struct Less {
  __device__ bool operator()(unsigned a, unsigned b) const { return a < b; }
};
struct Greatest {
  __device__ double operator()(double a, double b) const { return a > b ? a : b; }
};

PROGRAM(cub_reduce, "3", "160", 0, 12, "exact") {
  using ByWarps = cub::BlockReduce<unsigned, 160>;
  using Raking = cub::BlockReduce<double, 160, cub::BLOCK_REDUCE_RAKING>;
  __shared__ ByWarps::TempStorage a;
  __shared__ Raking::TempStorage b;
  unsigned sum = ByWarps(a).Sum(in[THREAD], 150);
  double top = Raking(b).Reduce((double)in[THREAD], Greatest());
  if (threadIdx.x == 0) out[4 * blockIdx.x] = sum, ((double *)out)[2 * blockIdx.x + 1] = top;
}

PROGRAM(cub_scan, "2", "128", 0, 1024, "exact") {
  using Load = cub::BlockLoad<unsigned, 128, 4, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
  using Raking = cub::BlockScan<unsigned, 128>;
  using ByWarps = cub::BlockScan<unsigned, 128, cub::BLOCK_SCAN_WARP_SCANS>;
  using Store = cub::BlockStore<unsigned, 128, 4, cub::BLOCK_STORE_TRANSPOSE>;
  __shared__ union {
    Load::TempStorage load;
    Raking::TempStorage raking;
    ByWarps::TempStorage warps;
    Store::TempStorage store;
  } s;
  unsigned items[4], total;
  Load(s.load).Load(in + 512 * blockIdx.x, items, 500, 7u);
  __syncthreads();
  Raking(s.raking).ExclusiveSum(items, items, total);
  __syncthreads();
  items[0] += total;
  ByWarps(s.warps).InclusiveSum(items, items);
  __syncthreads();
  Store(s.store).Store(out + 512 * blockIdx.x, items);
}

PROGRAM(cub_radix_sort, "2", "128", 0, 1536, "exact") {
  using Sort = cub::BlockRadixSort<float, 128, 3, unsigned short>;
  __shared__ Sort::TempStorage s;
  float keys[3];
  unsigned short places[3];
  for (int i = 0; i < 3; i++) keys[i] = (int)in[3 * THREAD + i] >> 20, places[i] = 3 * threadIdx.x + i;
  Sort(s).SortDescending(keys, places);
  for (int i = 0; i < 3; i++) out[6 * THREAD + i] = __float_as_uint(keys[i]), out[6 * THREAD + 3 + i] = places[i];
}

PROGRAM(cub_merge_sort, "1", "64", 0, 320, "exact") {
  using Sort = cub::BlockMergeSort<unsigned, 64, 5>;
  __shared__ Sort::TempStorage s;
  unsigned keys[5];
  for (int i = 0; i < 5; i++) keys[i] = in[5 * THREAD + i];
  Sort(s).Sort(keys, Less());
  for (int i = 0; i < 5; i++) out[5 * THREAD + i] = keys[i];
}

PROGRAM(cub_histogram, "1", "64", 0, 128, "exact") {
  using Sorting = cub::BlockHistogram<unsigned char, 64, 4, 64, cub::BLOCK_HISTO_SORT>;
  using Counting = cub::BlockHistogram<unsigned char, 64, 4, 64, cub::BLOCK_HISTO_ATOMIC>;
  __shared__ Sorting::TempStorage a;
  __shared__ Counting::TempStorage b;
  __shared__ unsigned sorted[64], counted[64];
  unsigned char samples[4];
  for (int i = 0; i < 4; i++) samples[i] = in[4 * THREAD + i] % 64;
  Counting(b).Histogram(samples, counted);
  Sorting(a).Histogram(samples, sorted);
  __syncthreads();
  out[THREAD] = sorted[THREAD], out[64 + THREAD] = counted[THREAD];
}

PROGRAM(cub_warps, "1", "64", 0, 128, "exact") {
  using Scan = cub::WarpScan<unsigned long long, 16>;
  using Reduce = cub::WarpReduce<unsigned>;
  __shared__ Scan::TempStorage scans[4];
  __shared__ Reduce::TempStorage sums[2];
  unsigned long long scanned;
  Scan(scans[THREAD / 16]).InclusiveSum((unsigned long long)in[THREAD], scanned);
  bool head = THREAD % 32 == 0 || in[THREAD] % 5 == 0;
  unsigned sum = Reduce(sums[THREAD / 32]).HeadSegmentedSum(in[THREAD], (int)head);
  out[2 * THREAD] = scanned >> 3, out[2 * THREAD + 1] = head ? sum : 0;
}
