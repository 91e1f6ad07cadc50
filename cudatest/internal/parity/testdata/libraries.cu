// The toolkit's headers: halves, cooperative groups and libcu++.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "program.h"

namespace cg = cooperative_groups;

template <typename Pair> __device__ void pairs(Pair a, Pair b, unsigned *out) {
  Pair *o = (Pair *)out + 8 * THREAD;
  o[0] = __hfma2(a, b, a), o[1] = __hmax2(a, __hneg2(b)), o[2] = __hlt2(a, b), o[3] = __hfma2_relu(a, b, b);
  o[4] = __lowhigh2highlow(__hmul2_rn(a, b)), o[5] = h2floor(a), o[6] = __shfl_xor_sync(~0u, b, 3);
  o[7] = Pair(__hadd_sat(a.x, b.y), __habs(b.x));
}

PROGRAM(halves, "1", "64", 0, 512, "exact") {
  pairs(__floats2half2_rn(8 * unit(in[THREAD]) - 4, 1e-5f * unit(in[THREAD + 64])), ((const __half2 *)in)[128 + THREAD], out);
}

PROGRAM(bfloats, "1", "64", 0, 512, "exact") {
  pairs(__floats2bfloat162_rn(8 * unit(in[THREAD]) - 4, unit(in[THREAD + 64])), ((const __nv_bfloat162 *)in)[128 + THREAD], out);
}

PROGRAM(half_functions, "1", "64", 0, 256, "f16 ulp 1") {
  __half x = __float2half(0.25f + 4 * unit(in[THREAD])), *o = (__half *)out + 8 * THREAD;
  o[0] = hexp(x), o[1] = hlog(x), o[2] = hsin(x), o[3] = hsqrt(x), o[4] = hrcp(x), o[5] = __hdiv(x, o[0]);
  o[6] = __half(__nv_fp8_e4m3(x)), o[7] = __half(__nv_fp8_e5m2(float(x)));
}

PROGRAM(half_atomics, "2", "64", 0, 4, "exact") {
  atomicAdd((__half *)out + THREAD % 3, __int2half_rn(in[THREAD] % 4));
  atomicAdd((__nv_bfloat162 *)out + 2, __floats2bfloat162_rn(1, in[THREAD] % 2));
  atomicAdd((float *)out + 3, in[THREAD] % 1024);
}

// It takes any kind of group, and so decides what a barrier is as it runs.
__device__ unsigned sum_over(cg::thread_group group, unsigned *scratch, unsigned value) {
  for (int stride = group.size() / 2; stride > 0; stride /= 2) {
    scratch[group.thread_rank()] = value;
    group.sync();
    if (group.thread_rank() < stride) value += scratch[group.thread_rank() + stride];
    group.sync();
  }
  return value;
}

PROGRAM(group_tiles, "2", "128", 0, 1536, "exact") {
  __shared__ unsigned scratch[128];
  cg::thread_block block = cg::this_thread_block();
  auto tile = cg::tiled_partition<8>(block);
  unsigned x = in[THREAD], *o = out + 6 * THREAD;
  o[0] = sum_over(block, scratch, x);
  o[1] = sum_over(cg::tiled_partition(block, 16), scratch + threadIdx.x / 16 * 16, x);
  o[2] = cg::reduce(tile, x, cg::greater<unsigned>()) + cg::inclusive_scan(tile, x);
  o[3] = tile.shfl(x, 3) + tile.shfl_up(x, 2) + tile.ballot(x & 1) + tile.any(x % 8 == 0) + tile.meta_group_rank();
  auto alike = cg::labeled_partition(cg::tiled_partition<32>(block), x % 3);
  o[4] = cg::reduce(alike, x, cg::plus<unsigned>()) + alike.thread_rank();
  o[5] = cg::exclusive_scan(cg::binary_partition(cg::tiled_partition<32>(block), x & 4), x);
}

PROGRAM(large_tiles, "2", "256", 0, 1024, "exact") {
  auto tile = cg::tiled_partition<64>(cg::this_thread_block());
  out[2 * THREAD] = cg::reduce(tile, in[THREAD], cg::plus<unsigned>()) + tile.shfl(in[THREAD], 40);
  tile.sync();
  out[2 * THREAD + 1] = cg::inclusive_scan(tile, in[THREAD]);
}

PROGRAM(aggregated_atomics, "3", "96", 0, 289, "exact") {
  if (in[THREAD] % 3 == 0) return;
  cg::coalesced_group present = cg::coalesced_threads();
  unsigned first = 0;
  if (present.thread_rank() == 0) first = atomicAdd(out, present.size());
  out[1 + present.shfl(first, 0) + present.thread_rank()]++;
}

PROGRAM(async_copy, "2", "64", 0, 128, "exact") {
  __shared__ __align__(16) unsigned staged[256];
  cg::thread_block block = cg::this_thread_block();
  cg::memcpy_async(block, staged, in + 256 * blockIdx.x, sizeof staged);
  cg::wait(block);
  out[THREAD] = staged[255 - 4 * threadIdx.x];
}

PROGRAM(pipeline, "2", "64", 0, 128, "exact") {
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  __shared__ unsigned stages[2][64];
  cg::thread_block block = cg::this_thread_block();
  auto pipeline = cuda::make_pipeline(block, &state);
  for (int i = 0; i < 4; i++) {
    pipeline.producer_acquire();
    cuda::memcpy_async(block, stages[i % 2], in + 1 + 64 * (4 * blockIdx.x + i), cuda::aligned_size_t<4>(256), pipeline);
    pipeline.producer_commit();
    pipeline.consumer_wait();
    out[THREAD] = 3 * out[THREAD] + stages[i % 2][63 - threadIdx.x];
    pipeline.consumer_release();
  }
}

PROGRAM(scoped_atomics, "4", "96", 0, 386, "exact") {
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  __shared__ unsigned values[96];
  if (threadIdx.x == 0) init(&barrier, blockDim.x);
  __syncthreads();
  unsigned x = in[THREAD];
  for (int round = 0; round < 3; round++) {
    values[threadIdx.x] = x;
    barrier.arrive_and_wait();
    x += 3 * values[95 - threadIdx.x];
    barrier.wait(barrier.arrive());
  }
  out[2 + THREAD] = x;
  cuda::atomic_ref<unsigned, cuda::thread_scope_device>(out[0]).fetch_add(x, cuda::memory_order_relaxed);
  cuda::atomic_ref<unsigned, cuda::thread_scope_system>(out[1]).fetch_max(x);
}
