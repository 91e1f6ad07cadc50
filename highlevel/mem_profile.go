package highlevel

import (
	"runtime/pprof"
	"sync/atomic"
)

// ProfileName is the runtime/pprof profile that [TrackAllocations] fills.
const ProfileName = "cubind.buffers"

var (
	profile  = pprof.NewProfile(ProfileName)
	tracking atomic.Bool
)

// TrackAllocations turns on, or off, the recording of new buffers' call stacks.
// The profile [ProfileName] counts the recorded buffers that are still open, so at
// shutdown it lists the leaks. While off, it costs one atomic load a buffer.
func TrackAllocations(on bool) { tracking.Store(on) }

func (a *allocation) track() {
	if tracking.Load() {
		a.profiled = true
		profile.Add(a, 2)
	}
}

func (a *allocation) untrack() {
	if a.profiled {
		profile.Remove(a)
	}
}
