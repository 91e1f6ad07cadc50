package highlevel_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/cudatest"
	"github.com/cubind/cubind/highlevel"
)

func TestAnImportOnOneGPUOutlivesThatOnAnother(t *testing.T) {
	machine := cudatest.GPUs(2)
	rigs, p := simulate(t, machine), spawn(t, &machine)
	for _, r := range rigs {
		require.NoError(t, r.SetImportCache(highlevel.ImportCache{}))
	}
	for kind := range shareableKinds {
		key := p.offer(kind, 10, 1)
		for first := range rigs {
			gone, kept := must(rigs[first].importKey(key))(t), must(rigs[1-first].importKey(key))(t)
			require.NoError(t, errors.Join(gone.Close(), rigs[1-first].add(kept.View, 0)))
			holds(t, kept.View, 1)
			require.NoError(t, kept.Close())
		}
		p.do(request{Op: "close"})
	}
}

func TestWorkersThatEachSeeOneGPUShareWhereTheyArePeers(t *testing.T) {
	machine := cudatest.Islands(2, 1)
	exporter := spawn(t, &machine, "CUDA_VISIBLE_DEVICES=0")
	near, far := spawn(t, &machine, "CUDA_VISIBLE_DEVICES=1"), spawn(t, &machine, "CUDA_VISIBLE_DEVICES=2")
	check := func(op string, key *highlevel.Key) {
		near.do(request{Op: op, Key: key})
		assert.Equal(t, numbers(4, 3), near.do(request{Op: "read", Hi: 3}).Values)
		refusal := far.try(request{Op: op, Key: key}).Err
		assert.Contains(t, refusal, highlevel.ErrUnreachable.Error())
		assert.Contains(t, refusal, "is not visible to this process")
		near.do(request{Op: "close all"})
		exporter.do(request{Op: "close all"})
	}
	for kind := range shareableKinds {
		check("import", new(exporter.offer(kind, 3, 4)))
	}
	exporter.do(request{Op: "resize", Hi: 3, First: 4})
	check("import growable", exporter.do(request{Op: "export growable"}).Key)

	near.do(request{Op: "import event", Key: exporter.do(request{Op: "export event"}).Key})
	exporter.do(request{Op: "record"})
	near.do(request{Op: "after"})
	near.do(request{Op: "wait"})
	near.do(request{Op: "close all"})
}

func TestANewPoolInheritsNoGrant(t *testing.T) {
	machine := cudatest.GPUs(3)
	rigs, p := simulate(t, machine), spawn(t, &machine)
	fresh := func() {
		t.Helper()
		pool := must(rigs[0].NewPool(highlevel.PoolOptions{}))(t)
		for _, peer := range rigs[1:] {
			assert.Equal(t, highlevel.NoAccess, must(pool.Access(peer.Device))(t))
			require.NoError(t, pool.SetAccess(t.Context(), peer.Device, highlevel.ReadWrite))
		}
		require.NoError(t, pool.Close())
	}
	fresh()
	fresh()

	// An import is granted even where the driver reports a grant already.
	key := p.offer(1, 1, 1)
	for _, r := range rigs {
		require.NoError(t, r.SetImportCache(highlevel.ImportCache{}))
		before := r.sim.Calls("cuMemPoolSetAccess")
		imported := must(r.importKey(key))(t)
		assert.Equal(t, before+1, r.sim.Calls("cuMemPoolSetAccess"))
		require.NoError(t, imported.Close())
		fresh()
	}
}

func TestAMappingThatWaitsForAnIdleGPUHoldsUpNoOtherKey(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		p, others := r.spawn(), r.spawn()
		require.NoError(t, r.SetImportCache(highlevel.ImportCache{}))
		imported, same := own(r.importKey(p.offer(0, 2, 1)))(t), p.export(1, 2)
		gate := r.shut(r.stream)
		closer := blocked(t, imported.Close)
		for kind := 1; kind < shareableKinds; kind++ {
			key := others.offer(kind, 1, 1)
			getThrough(t, calls{"an import and its close": importing(r.Device, key)})
			others.send(request{Op: "revoke", Key: &key})
			succeeds(t, others.result)
			others.do(request{Op: "close"})
		}
		var again *highlevel.Imported[int32]
		succeeds(t, func() (err error) {
			again, err = r.importKey(same)
			return err
		})
		gate.open()
		allSucceed(t, closer)
		holds(t, again.View, 2)
		require.NoError(t, again.Close())
	})
}

func TestAnExportersBusyGPUHoldsUpNoImport(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		x, p := newExporter(t, highlevel.ExporterOptions{}), r.spawn()
		standing := must(x.Export(t.Context(), r.numbered(1, 1)))(t)
		for _, k := range kinds[:shareableKinds] {
			buffer := own(k.alloc(r, 1))(t)
			key, next := must(x.Export(t.Context(), buffer))(t), must(x.Export(t.Context(), own(k.alloc(r, 1))(t)))(t)
			p.do(request{Op: "touch", Key: &standing})
			p.do(request{Op: "import", Key: &key})
			require.NoError(t, buffer.Close())
			gate := r.shut(r.stream)
			p.do(request{Op: "close"}) // this frees the buffer
			p.send(request{Op: "import", Key: &next})
			succeeds(t, p.result)
			gate.open()
			p.do(request{Op: "close"})
		}
	})
}
