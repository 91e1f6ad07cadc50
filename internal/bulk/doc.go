// Package bulk copies large ranges of host memory without filling the CPU's caches.
//
// A GPU reads bytes that lie dirty in a core's cache at half the speed of those
// in memory, and the core's own copy is faster too when it need not fetch the
// lines that it overwrites. The package imports nothing from this module.
package bulk
