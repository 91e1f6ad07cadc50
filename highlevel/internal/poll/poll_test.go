package poll

import (
	"context"
	"io/fs"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAWaitEndsWithItsQuerysAnswer(t *testing.T) {
	var waits sync.WaitGroup
	for i := range 200 {
		waits.Go(func() {
			want, due := []error{nil, fs.ErrExist}[i%2], time.Now().Add(time.Duration(i)*50*time.Microsecond)
			answered := false
			err := Until(t.Context(), func() (bool, error) {
				assert.False(t, answered, "it is asked again")
				if answered = time.Now().After(due); answered {
					return want == nil, want
				}
				return false, nil
			})
			assert.Equal(t, want, err)
			assert.True(t, answered)
		})
	}
	waits.Wait()
}

func TestACancelledSleepOutlastsItsQueryAndLeavesNoGoroutine(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var asking atomic.Bool
	require.ErrorIs(t, Sleep(ctx, func() (bool, error) {
		asking.Store(true)
		defer asking.Store(false)
		cancel()
		time.Sleep(10 * time.Millisecond)
		return false, nil
	}), context.Canceled)
	assert.False(t, asking.Load())
	assert.Eventually(t, func() bool {
		poller.Lock()
		defer poller.Unlock()
		return !poller.running
	}, 10*time.Second, time.Millisecond)
}

func TestOldAndCrowdedWaitsAreAskedLessOften(t *testing.T) {
	const µs = time.Microsecond
	for _, c := range []struct {
		age      time.Duration
		sleepers int
		want     time.Duration
	}{
		{0, 1, 20 * µs}, {1600 * µs, 1, 50 * µs}, {40 * time.Millisecond, 1, 100 * µs},
		{512 * time.Millisecond, 1, 2000 * µs}, {time.Hour, 1, 10_000 * µs}, {0, 1000, 4000 * µs},
	} {
		assert.Equal(t, c.want, interval(c.age, c.sleepers), "%+v", c)
	}
}
