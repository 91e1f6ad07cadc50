package highlevel

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/cudatest"
)

// The driver can be slow to begin its wait, and a kernel that starts meanwhile would stall everybody.
func TestNoWorkStartsDuringACallThatFoundTheGPUIdle(t *testing.T) {
	cudatest.Simulate(t, cudatest.GPUs(1))
	dev, err := Open(0)
	require.NoError(t, err)
	defer dev.Close()
	stream, err := dev.NewStream()
	require.NoError(t, err)
	defer stream.Close()
	x, err := Alloc[int32](dev, 1)
	require.NoError(t, err)
	defer x.Close()

	filled := make(chan error, 1)
	require.NoError(t, whenQuiet([]*gpu{dev.gpu}, time.Hour, func() error {
		go func() { filled <- x.Fill(stream, 1) }()
		time.Sleep(20 * time.Millisecond)
		assert.Empty(t, filled)
		return nil
	}))
	require.NoError(t, <-filled)

	// A pause has its limit, however long the call takes.
	require.NoError(t, whenQuiet([]*gpu{dev.gpu}, time.Millisecond, func() error { return x.Fill(stream, 2) }))
}
