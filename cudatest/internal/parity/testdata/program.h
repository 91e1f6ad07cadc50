// Each program is a kernel that reads 65,536 random words and writes an array that starts as zeros.
// The arguments of PROGRAM tell the test how to launch it and how to compare:
//
//   name, "grid", "block", bytes of dynamic shared memory, words of output, "how close"
//
// How close is "exact", or a type and a tolerance as in forms.txt, such as "f32 ulp 4".
#define PROGRAM(name, ...) extern "C" __global__ void name(const unsigned *in, unsigned *out)

#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

// unit returns a float from 0 up to 1.
__device__ inline float unit(unsigned word) { return (word >> 8) * 0x1p-24f; }
