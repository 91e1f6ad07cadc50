package lease

import (
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/ipcsock"
	"github.com/cubind/cubind/highlevel/internal/ipcwire"
	"github.com/cubind/cubind/internal/testenv"
)

// eightStripes is a source that has a descriptor for each.
type eightStripes struct{ fake }

func (*eightStripes) Lend(func()) (loan Loan, err error) {
	loan = Loan{Type: ipcwire.Granted, Files: make([]*os.File, 8)}
	for i := 0; i < len(loan.Files) && err == nil; i++ {
		loan.Files[i], err = os.Open(os.DevNull)
	}
	return loan, err
}

// deaf asks for a key many times, and reads no answer.
func deaf(t *testing.T, e *Export, times uint64) *ipcsock.Conn {
	conn, err := ipcsock.Dial(e.key.Socket, ipcsock.Limits{})
	require.NoError(t, err)
	for lease := range times {
		conn.Send(ipcwire.Message{Type: ipcwire.Acquire, Lease: lease + 1, Key: e.key}.Binary())
	}
	return conn
}

func TestImportersThatReadNothingCostNobodyElseALease(t *testing.T) {
	if !testenv.Isolated(t, func() []string { return nil }) {
		return
	}
	// The kernel limits unread descriptors to the sender's limit of open ones, unless it is root.
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 256, Max: 256}))
	if os.Geteuid() == 0 {
		require.NoError(t, syscall.Setuid(65533))
	}
	x, im := listen(t), NewImporter(new(fake))
	defer func() { assert.NoError(t, im.Close()) }()
	require.NoError(t, im.SetLimits(Limits{}))
	hoarded, _ := add(t, x, new(eightStripes))
	_, standingKey := add(t, x, new(eightStripes))
	_, key := add(t, x, new(eightStripes))
	standing, err := im.Take(within(t, 10*time.Second), standingKey)
	require.NoError(t, err)
	defer func() { assert.NoError(t, standing.Release()) }()
	touch := func() error {
		use, err := im.Take(within(t, 10*time.Second), key)
		if err != nil {
			return err
		}
		return use.Release()
	}
	granted := func(n int) {
		require.Eventually(t, func() bool { return len(x.Report()[0].Holders) >= n }, 10*time.Second, time.Millisecond)
		time.Sleep(50 * time.Millisecond) // for any more that are wrongly to come
	}

	stopped := []*ipcsock.Conn{deaf(t, hoarded, 40)}
	granted(1)
	assert.Len(t, x.Report()[0].Holders, 1)
	require.NoError(t, touch())

	// Enough of them still use up the limit. That fails new imports, and ends no lease.
	for range 32 {
		stopped = append(stopped, deaf(t, hoarded, 1))
	}
	granted(33)
	if err := touch(); err != nil { // a sandbox's kernel may have no such limit
		require.ErrorIs(t, err, errs.ErrNoExporter)
		require.ErrorContains(t, err, "unread descriptors")
	}
	for _, conn := range stopped {
		conn.Close()
	}
	require.NoError(t, touch())
	select {
	case <-standing.Revoked:
		t.Error("the healthy importer's lease has ended")
	default:
	}
}

func TestRecallsDoNotPileUpForAnImporterThatReadsNothing(t *testing.T) {
	x := listen(t)
	e, _ := add(t, x, new(fake))
	defer deaf(t, e, 1).Close()
	require.Eventually(t, func() bool { return len(x.Report()[0].Holders) == 1 }, 10*time.Second, time.Millisecond)
	for range 20_000 {
		x.Recall()
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	for c := range x.clients {
		assert.LessOrEqual(t, c.conn.Backlog(), 2)
	}
}
