package eventpage

import (
	"encoding/binary"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/highlevel/internal/errs"
)

// family returns an exporter's page, and a function that admits an importer.
func family(t *testing.T) (*Page, func() (*Page, func())) {
	exporter, file, err := New()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, errs.Join(exporter.Close(), file.Close())) })
	return exporter, func() (*Page, func()) {
		seat, leave, err := exporter.Admit()
		require.NoError(t, err)
		importer, err := Open(file, uint32(seat))
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, importer.Close()) })
		return importer, leave
	}
}

func record(p *Page, stream uint64) Record {
	r, err := p.Begin(stream)
	if err != nil {
		return None
	}
	p.Judge(r, true)
	p.Publish(r)
	return r
}

// reach does what the GPU does when it gets to a record.
func reach(p *Page, r Record) { binary.LittleEndian.PutUint32(p.data[r.Offset():], r.Number()) }

// passes reports whether a stream that waits for a record would go on.
func passes(p *Page, r Record) bool {
	return int64(binary.LittleEndian.Uint64(p.data[r.Offset():])-uint64(r.Number())) >= 0
}

func TestALateWriteOfADeadProcessUndoesNothing(t *testing.T) {
	exporter, admit := family(t)
	importer, leave := admit()
	records := []Record{record(importer, 1), record(importer, 1), record(importer, 1)}
	reach(importer, records[0])
	assert.False(t, passes(exporter, records[1]))
	leave()
	reach(importer, records[1])
	for i, want := range []State{Reached, Abandoned, Abandoned} {
		assert.Equal(t, want, exporter.State(records[i]))
		assert.True(t, passes(exporter, records[i]))
	}
	heir, _ := admit()
	assert.False(t, heir.Own(records[2]))
	assert.Equal(t, Pending, exporter.State(record(heir, 1)))
}

func TestAStreamSharesNoBusyLane(t *testing.T) {
	p, _ := family(t)
	lanes := map[int]Record{}
	for stream := range uint64(lanesPerSeat - 1) {
		first, second := record(p, stream+1), record(p, stream+1)
		assert.Equal(t, first+1, second)
		lanes[second.Lane()] = second
	}
	assert.Len(t, lanes, lanesPerSeat-1)
	assert.Equal(t, None, record(p, 99))
	reach(p, lanes[3])
	assert.Equal(t, lanes[3]+1, record(p, 99))
}

func TestALaneIsGivenUpBeforeItsCountOverflows(t *testing.T) {
	p, _ := family(t)
	p.shared.lanes[0].issued.Store(maxNumber - 1)
	p.shared.lanes[0].judged.Store(maxNumber - 1)
	p.shared.lanes[0].word.Store(maxNumber - 1)
	last := record(p, 1)
	assert.NotEqual(t, last.Lane(), record(p, 1).Lane())
	p.AbandonOwn()
	assert.True(t, passes(p, last) && p.State(last) == Abandoned)
}

func TestSixtyFourImportersHaveSixtyFourStreamsEachAfterManyDeaths(t *testing.T) {
	exporter, admit := family(t)
	for range 3 * seats { // workers that crash, one after another
		worker, leave := admit()
		assert.NotEqual(t, None, record(worker, 1))
		leave()
	}
	for range seats - 1 {
		worker, _ := admit()
		for stream := range uint64(64) {
			require.NotEqual(t, None, record(worker, stream+1))
		}
	}
	_, _, err := exporter.Admit()
	assert.ErrorIs(t, err, errs.ErrLimit)
}

func TestARecordIsTrustedOnlyOnceItIsJudgedSound(t *testing.T) {
	exporter, admit := family(t)
	producer, leave := admit()
	var records [7]Record
	for i := range records {
		records[i], _ = producer.Begin(1)
	}
	states := func() (all []State) {
		for _, r := range records {
			all = append(all, exporter.State(r))
		}
		return all
	}
	assert.False(t, producer.Judge(records[1], true), "the one before it comes first")
	for i, sound := range []bool{true, false, false, true} {
		assert.True(t, producer.Judge(records[i], sound))
	}
	assert.Equal(t, Pending, exporter.State(records[1]), "a verdict ends no wait")
	producer.Reach(records[5])
	assert.Equal(t, []State{Reached, Spoilt, Spoilt, Reached, Unjudged, Unjudged, Pending}, states())
	producer.Judge(records[4], false)
	leave()
	assert.Equal(t, []State{Spoilt, Spoilt, Spoilt, Reached, Spoilt, Abandoned, Abandoned}, states())
}

func TestAfterTheExportersEndOnlyOwnRecordsAreWaitedFor(t *testing.T) {
	exporter, admit := family(t)
	survivor, _ := admit()
	other, _ := admit()
	own, lost := record(survivor, 1), []Record{record(exporter, 1), record(other, 1)}
	survivor.ExporterEnded()
	assert.True(t, passes(survivor, lost[0]) && passes(survivor, lost[1]))
	for _, r := range append(lost, record(other, 1)) {
		assert.Equal(t, Abandoned, survivor.State(r))
	}
	assert.Equal(t, Pending, survivor.State(own))
}

func TestABadPageIsRefusedOrIgnored(t *testing.T) {
	unsealed, err := os.Create(t.TempDir() + "/page")
	require.NoError(t, err)
	defer unsealed.Close()
	require.NoError(t, unsealed.Truncate(int64(Size)))
	_, err = Open(unsealed, 1)
	require.ErrorIs(t, err, errs.ErrNoExporter)

	p, file, err := New()
	require.NoError(t, err)
	defer file.Close()
	require.Error(t, file.Truncate(0))
	for _, seat := range []uint32{0, seats} {
		_, err = Open(file, seat)
		require.ErrorIs(t, err, errs.ErrNoExporter)
	}
	p.Publish(1 << 60)
	assert.Equal(t, Abandoned, p.State(p.Latest()))
	r := record(p, 1)
	require.NoError(t, p.Close())
	assert.Equal(t, Abandoned, p.State(r), "a closed page is never touched")
}
