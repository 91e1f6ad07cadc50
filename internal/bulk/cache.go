package bulk

import (
	"fmt"
	"os"
	"sync"
)

// SharedCache returns the bytes in the CPU's third cache level, or 0 if Linux does not say.
var SharedCache = sync.OnceValue(func() int {
	var kib int
	text, _ := os.ReadFile("/sys/devices/system/cpu/cpu0/cache/index3/size") // no text gives 0
	_, _ = fmt.Sscanf(string(text), "%dK", &kib)
	return kib << 10
})
