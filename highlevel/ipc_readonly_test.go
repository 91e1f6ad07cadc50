package highlevel_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel"
)

// refusesWrites tries every way of writing a view of 8 numbers from 1 on. With guarded, the GPU must refuse too.
func (r *rig) refusesWrites(v highlevel.View[int32], guarded bool) {
	t, ctx := r.t, r.t.Context()
	t.Helper()
	local, copyKernel := r.numbered(8, 50), r.kernel("copy")
	launch := func(dst, src any) error {
		return copyKernel.Launch(r.stream, highlevel.Cover(8, 32), dst, src, int32(8))
	}
	never := func(cudadrv.Stream) error { return errors.New("it was called") }
	part := must(v.Part(0, 8))(t)
	for what, err := range map[string]error{
		"Fill":        v.Fill(r.stream, 0),
		"a slice":     v.Slice(1, 2).Fill(r.stream, 0),
		"a cast":      highlevel.Cast[byte](v).Fill(r.stream, 0),
		"a part":      errors.Join(part.Fill(r.stream, 0), part.Close()),
		"CopyFrom":    v.CopyFrom(r.stream, local),
		"CopyViaHost": v.CopyViaHost(r.stream, local),
		"Upload":      v.Upload(ctx, make([]int32, 8)),
		"Load":        v.Load(ctx, strings.NewReader(strings.Repeat("x", 32)), highlevel.LoadOptions{}),
		"Write":       second(v.IO(ctx).WriteAt([]byte{0}, 0)),
		"a kernel":    launch(highlevel.Writes(v), local),
		"Enqueue":     r.stream.Enqueue(never, highlevel.Writes(v)),
		"Hold":        highlevel.Hold(ctx, func() error { return nil }, highlevel.Writes(v)),
	} {
		refused(t, err, highlevel.ErrUnreachable, "read-only key")
		assert.Error(t, err, what)
	}
	require.Error(t, second(highlevel.MapDMA(v, highlevel.DMABuf{})))
	if guarded {
		require.NoError(t, launch(local, v))
		require.ErrorIs(t, r.Do(func() error { return cudadrv.MemsetD8(v.Ptr(), 0, 4) }), cudadrv.ErrInvalidValue)
		if r.sim != nil {
			assert.Len(t, r.sim.Faults(), 1)
		}
	} else {
		refused(t, launch(v, local), highlevel.ErrUnreachable, "declare it with Reads")
		refused(t, r.stream.Do(never, v), highlevel.ErrUnreachable, "declare it with Reads")
	}
	require.NoError(t, errors.Join(local.Fill(r.stream, 0), launch(local, highlevel.Reads(v))))
	holds(t, local.View, 1)
	holds(t, v, 1)
}

func TestAReadOnlyKeyRefusesEveryWrite(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		p, x := r.spawn(), newExporter(t, highlevel.ExporterOptions{})
		for kind, k := range kinds[:shareableKinds] {
			writable := must(r.importKey(p.offer(kind, 9, 1)))(t)
			key := *p.do(request{Op: "export", Hi: 8, ReadOnly: true}).Key
			assert.True(t, key.ReadOnly())
			assert.Contains(t, key.String(), k.name+", read-only")
			imported := must(r.importKey(key))(t)
			r.refusesWrites(imported.View, k.name == "striped")
			require.NoError(t, errors.Join(writable.Fill(r.stream, 7), writable.Close()), "another key of the same memory")
			assert.Equal(t, []int32{7}, download(t, imported.Slice(0, 1)))
			require.NoError(t, imported.Close())
			p.do(request{Op: "close"})

			buffer := own(k.alloc(r, 8))(t)
			upload(t, buffer.View, 1)
			r.refusesWrites(own(r.importKey(must(x.ExportReadOnly(t.Context(), buffer))(t)))(t).View, false)
			upload(t, buffer.View, 2)
		}
		p.do(request{Op: "resize", Hi: 8, First: 1})
		key := *p.do(request{Op: "export growable", ReadOnly: true}).Key
		r.refusesWrites(own(highlevel.ImportGrowable[int32](t.Context(), r.Device, key))(t).View(), true)
	})
}

func TestMemoryThatItsOwnerMayOnlyReadGivesReadOnlyKeys(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		p := r.spawn()
		p.do(request{Op: "resize", Hi: 8, First: 1})
		assert.False(t, p.export(0, 8).ReadOnly())
		p.do(request{Op: "restrict"})
		r.refusesWrites(own(r.importKey(p.export(0, 8)))(t).View, true)
		assert.True(t, p.do(request{Op: "export growable"}).Key.ReadOnly())

		weights := own(highlevel.AllocStriped[int32](8, highlevel.Striping{Resident: devices(r), Mapping: devices(r), Shareable: true}))(t)
		upload(t, weights.View, 1)
		require.NoError(t, weights.SetAccess(t.Context(), r.Device, highlevel.ReadOnly))
		key := must(newExporter(t, highlevel.ExporterOptions{}).Export(t.Context(), weights))(t)
		local := own(r.importKey(key))(t)
		r.refusesWrites(local.View, true)
		require.NoError(t, weights.SetAccess(t.Context(), r.Device, highlevel.ReadWrite))
		r.refusesWrites(local.View, false)
		worker := r.spawn()
		worker.do(request{Op: "import", Key: &key})
		worker.do(request{Op: "export event"})
		assert.Contains(t, worker.try(request{Op: "record"}).Err, "read-only key")
		holds(t, weights.View, 1)
	})
}
