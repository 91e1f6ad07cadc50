#ifndef __CUDACC_RTC__
#include <stdio.h>
#endif

extern "C" __global__ void print(int *results) {
  char own[4] = {'o', 'w', 'n', 0};
  double zero = results[0];
  results[0] = printf("plain, 100%%\n");
  results[1] = printf("%d %5d|%-5d|%05d %+d % d %.3d %i %u\n", -7, 42, 42, -42, 3, 3, 5, 2147483647, -1);
  printf("%x %#X %#o %08.3x %hd %hu %ld %llu %llx\n", 255, 255, 8, 10, 70000, -1, -5000000000L, ~0ull, 1ull << 40);
  printf("%f %.2f %10.3f|%-8.1f|%+.0f %#.0f %010.2f %lf\n", 1.5f, 2.675, -3.14159, 0.25, 2.5, 3.0, -1.5, 1e15);
  printf("%e %.1E %g %g %g %g %G %#g %.10g\n", 12345.678, 0.00012, 100000.0, 1000000.0, 0.0001, 0.00001234, 1e-10, 2.0, 1 / 3.0);
  printf("%a %A %.2a %f %e %5.1f %G\n", 1.0, -0.3, 1000.5, 1 / zero, -1 / zero, -zero, 1 / zero);
  printf("%c%3c|%s|%8s|%-8s|%.2s|%s\n", 'a', 'b', "text", "right", "left", "cut", own);
  results[2] = printf("%p %p %*d|%s\n", (void *)0x1234, (void *)0, 4, 7, (const char *)0);
}
