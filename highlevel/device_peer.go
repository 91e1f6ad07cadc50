package highlevel

import (
	"cmp"
	"errors"
	"slices"

	"github.com/cubind/cubind/cudadrv"
)

// canAccess reports whether one GPU can be granted another's memory, or is that GPU.
func canAccess(from, to int) (bool, error) {
	if from == to {
		return true, nil
	}
	can, err := cudadrv.DeviceCanAccessPeer(cudadrv.Device(from), cudadrv.Device(to))
	return can != 0, err
}

func checkAccess(from, to int) error {
	can, err := canAccess(from, to)
	if err == nil && !can {
		return because(ErrUnreachable, "GPU %d has no peer access to GPU %d", from, to)
	}
	return err
}

// PeerMatrix says, by ordinal, which GPUs can be granted which others' memory:
// m[a][b] is true if a can access b. It need not be symmetric. The diagonal is true.
func PeerMatrix() ([][]bool, error) {
	_, count, err := start()
	matrix := make([][]bool, count)
	for from := range matrix {
		matrix[from] = make([]bool, count)
		for to := 0; to < count && err == nil; to++ {
			matrix[from][to], err = canAccess(from, to)
		}
	}
	if err != nil {
		return nil, wrap("query peers", nil, 0, err)
	}
	return matrix, nil
}

// EnablePeer lets d's kernels and copies use all plain memory of owner, for as
// long as both stay open. Pools and striped buffers have grants of their own.
func (d *Device) EnablePeer(owner *Device) error {
	return d.with("enable peer access", func(g *gpu) (err error) {
		peer, err := owner.retain()
		if err != nil {
			return err
		}
		defer func() { err = joined(err, peer.release()) }()
		if err := checkAccess(g.Ordinal, peer.Ordinal); err != nil || g == peer {
			return err
		}
		err = g.ctx.Do(func() error { return cudadrv.CtxEnablePeerAccess(peer.ctx.Handle, 0) })
		if err != nil && !errors.Is(err, cudadrv.ErrPeerAccessAlreadyEnabled) {
			return err
		}
		peer.plain.set(g, ReadWrite)
		return nil
	})
}

// Backers returns the candidates that can hold stripes for d, in their order:
// those that support striping and that d can access, d's own GPU among them.
func (d *Device) Backers(candidates []*Device) (backers []*Device, err error) {
	err = d.with("find backing devices", func(g *gpu) error {
		for _, candidate := range candidates {
			if candidate == nil || candidate.gpu == nil {
				return invalid("a candidate is nil")
			}
			if candidate.closer.Started() {
				return because(ErrClosed, "a candidate")
			}
			can, err := canAccess(g.Ordinal, candidate.gpu.Ordinal)
			if err != nil {
				return err
			}
			if can && candidate.gpu.Can.Stripe {
				backers = append(backers, candidate)
			}
		}
		return g.require(g.Can.Stripe, "virtual memory management")
	})
	if err != nil {
		return nil, err
	}
	return backers, nil
}

// ChoosePoolPair returns the ordinals of two GPUs of one compute capability, such
// that peer can use a pool on owner. It tries the largest group of like GPUs
// first, and the newer on a tie. If there is none, the error matches [ErrNoPair].
func ChoosePoolPair() (owner, peer int, err error) {
	devices, err := Devices()
	if err != nil {
		return 0, 0, err
	}
	matrix, err := PeerMatrix()
	if err != nil {
		return 0, 0, err
	}
	owner, peer, err = choosePair(devices, matrix)
	return owner, peer, wrap("choose a pair", nil, 0, err)
}

func choosePair(devices []Properties, matrix [][]bool) (owner, peer int, err error) {
	pooled := slices.DeleteFunc(slices.Clone(devices), func(p Properties) bool { return !p.Can.Pool })
	groups := map[string]int{}
	for _, p := range pooled {
		groups[p.Arch()]++
	}
	slices.SortStableFunc(pooled, func(a, b Properties) int {
		return cmp.Or(groups[b.Arch()]-groups[a.Arch()], b.Major-a.Major, b.Minor-a.Minor)
	})
	for _, a := range pooled {
		for _, b := range pooled {
			if a.Ordinal != b.Ordinal && a.Arch() == b.Arch() && matrix[b.Ordinal][a.Ordinal] {
				return a.Ordinal, b.Ordinal, nil
			}
		}
	}
	switch {
	case len(pooled) < 2:
		return 0, 0, because(ErrNoPair, "two must support pools, and %d of the %d visible do", len(pooled), len(devices))
	case len(groups) == len(pooled):
		return 0, 0, because(ErrNoPair, "no two have the same compute capability")
	}
	return 0, 0, because(ErrNoPair, "no GPU has peer access to another of its compute capability")
}
