package highlevel

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/cubind/cubind/cudadrv"
	"github.com/cubind/cubind/highlevel/internal/track"
)

// recording is the result of one capture. It implements [track.Recording].
//
// A replay notes its batch, and then reads the count of restrictions. A restriction changes
// that, and then reads the batches. So either the replay is refused, or it is waited for.
type recording struct {
	*track.Graph
	gpu *gpu

	// mu guards these during the capture. After that, the graph's mu guards all that follows.
	mu           sync.Mutex
	regions      map[regionKey]region // of the views of one allocation, the one that ends last
	copiesUp     bool
	copiesDown   bool
	restrictions uint64 // their count when the regions were last known to be usable
	scratch      map[*rawStream]*scratch

	// A Resource's Close destroys these two without the graph's mu, but only once no replay or
	// hold can use them. destroying keeps it apart from the end of the capture, and from release.
	destroying sync.Mutex
	graph      cudadrv.Graph
	exec       cudadrv.GraphExec // 0 once a later recording has taken it over

	cost replayCost
}

// regionKey groups the views that a replay can check as one.
type regionKey struct {
	a    *allocation
	need Access
}

func newRecording(g *gpu) *recording {
	r := &recording{gpu: g, restrictions: restrictions.Load(), regions: map[regionKey]region{}}
	r.Graph = track.NewGraph(r)
	return r
}

func (r *recording) addRegion(used region, need Access) {
	if used.size == 0 {
		need = NoAccess
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	key := regionKey{used.a, need}
	if furthest, known := r.regions[key]; !known || used.addresses().End > furthest.addresses().End {
		r.regions[key] = used
	}
}

func (r *recording) noteCopy(down, up bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.copiesDown, r.copiesUp = r.copiesDown || down, r.copiesUp || up
}

// check fails if anything has been closed, has shrunk away or has lost a right since it was captured.
func (r *recording) check() error {
	if now := restrictions.Load(); now != r.restrictions {
		if err := r.checkRegions(); err != nil {
			return err
		}
		r.restrictions = now
	}
	return r.Refusal() // this comes last, since memory may have shrunk and grown again meanwhile
}

func (r *recording) checkRegions() error {
	for key, use := range r.regions {
		err := use.checkEnd()
		if err == nil && key.need != NoAccess {
			err = key.a.checkAccess(r.gpu, key.need)
		}
		if err != nil {
			return fmt.Errorf("the graph's memory at %#x: %w", uint64(use.ptr), err)
		}
	}
	return nil
}

// dropGraphs refuses for good the graphs that use r, which its buffer has shrunk away from. If it grows
// again that is other memory, and the driver's graph would go on using the old.
func (r region) dropGraphs() {
	for _, a := range r.a.Names(nil, r.addresses()) {
		for _, graph := range a.Recordings() {
			graph.Shrunk(a)
		}
	}
}

func (r *recording) Shrunk(memory *track.Resource) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, use := range r.regions {
		if &key.a.Resource == memory && use.checkEnd() != nil {
			r.Refuse(invalid("the graph's memory at %#x is in a buffer that has shrunk since", uint64(use.ptr)))
		}
	}
}

// whileSound runs fn with the context current, while all that the graph uses is there and cannot
// go. The driver follows a graph's pointers to its memory and its kernels, and checks none of them.
func (r *recording) whileSound(fn func() error) error {
	return r.WhileHeld(func() error {
		if err := r.check(); err != nil {
			return err
		}
		return r.gpu.ctx.Do(fn)
	})
}

// instantiate runs with the context current.
func (r *recording) instantiate() error {
	return r.gpu.allocating(context.Background(), func() (err error) {
		r.exec, err = cudadrv.GraphInstantiateWithFlags(r.graph, 0)
		return err
	})
}

// takeOver gets an executable graph by changing an older recording's in place. If it cannot, it makes a new one.
func (r *recording) takeOver(old *recording) error {
	tried := false
	err := old.whileSound(func() error {
		tried = true
		_, err := cudadrv.GraphExecUpdate(old.exec, r.graph)
		if err == nil {
			r.exec, old.exec = old.exec, 0
		}
		return err
	})
	if err == nil || tried && !errors.Is(err, cudadrv.ErrGraphExecUpdateFailure) {
		return err
	}
	return r.instantiate()
}

// release runs once no replay is queued.
func (r *recording) release() error {
	r.Release(r.gpu.Machine)
	err := r.Destroy()
	r.mu.Lock()
	scratches := slices.Collect(maps.Values(r.scratch))
	r.mu.Unlock()
	for _, memory := range scratches {
		err = joined(err, memory.close())
	}
	return err
}

// Destroy gives up the driver's graphs.
func (r *recording) Destroy() error {
	r.destroying.Lock()
	defer r.destroying.Unlock()
	return r.gpu.ctx.CleanUp(func() (err error) {
		if r.exec != 0 {
			err = cudadrv.GraphExecDestroy(r.exec)
		}
		if r.graph != 0 {
			err = joined(err, cudadrv.GraphDestroy(r.graph))
		}
		r.exec, r.graph = 0, 0
		return err
	})
}
