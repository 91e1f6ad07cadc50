//go:build linux && (amd64 || arm64)

package confine

import "sync/atomic"

// maxHooks is the number of entry points in the assembly.
const maxHooks = 12

// Hooks is how many hooks callers have, numbered from 0. The rest are for signals.
const Hooks = maxHooks - len(fatalSignals)

// The assembly sets these: each hook's entry point, a function that returns 0, and one that
// returns the 32 bits at its argument.
var (
	hookPCs        [maxHooks]uintptr
	zeroPC, loadPC uintptr
)

// For makes the hook stand for a function, and returns the hook's entry point.
func (h Hook) For(target uintptr) (uintptr, error) {
	if err := setUp(); err != nil {
		return 0, err
	}
	atomic.StoreUintptr(&shared.targets[h], target)
	return hookPCs[h], nil
}

// Target returns the function that the hook stands for.
func (h Hook) Target() uintptr { return atomic.LoadUintptr(&shared.targets[h]) }

// Nothing returns a C function that does nothing, and returns 0.
func Nothing() uintptr { return zeroPC }

// Load returns a C function whose result is the int that its first argument points to.
func Load() uintptr { return loadPC }
