package guard

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// memoryFile returns the descriptor of a regular file that holds text, and has no name.
func memoryFile(text string) (int, error) {
	descriptor, err := unix.MemfdCreate("header", unix.MFD_CLOEXEC)
	if err != nil {
		return 0, fmt.Errorf("hand a header to the compiler: %w", err)
	}
	for data, done := []byte(text), 0; done < len(data); {
		n, err := unix.Pwrite(descriptor, data[done:], int64(done))
		if err != nil {
			return 0, fmt.Errorf("hand a header to the compiler: %w", errors.Join(err, unix.Close(descriptor)))
		}
		done += n
	}
	return descriptor, nil
}
