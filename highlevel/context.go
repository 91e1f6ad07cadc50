package highlevel

import "context"

// This file has what calls need in order to return when their context ends.

// aside runs a release on a goroutine of its own, and waits for it only while ctx lasts.
func aside(ctx context.Context, release func() error) error {
	result := make(chan error, 1)
	go func() { result <- release() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return nil // the caller's own work is done, or has its own error
	}
}
