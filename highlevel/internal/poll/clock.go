package poll

import "time"

var processStart = time.Now()

// Now returns the nanoseconds since the process started. Unlike a time.Time, that fits in an atomic.
func Now() int64 { return int64(time.Since(processStart)) }
