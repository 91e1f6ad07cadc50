package highlevel

import "context"

// This file has what calls need in order to return when their context ends.

// takeTurn takes a lock that is a channel, unless ctx ends first. Receive from the channel to let go.
func takeTurn(ctx context.Context, turn chan<- struct{}) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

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
