package kernarg

import (
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/highlevel/internal/errs"
	"github.com/cubind/cubind/highlevel/internal/gpuimage"
)

// Like highlevel's, the three types hold Go pointers.
type (
	view struct {
		name    string
		address uint64
	}
	use    struct{ name, _ string }
	memory interface{ get() view }
	buffer struct{ view }
)

func (v view) get() view { return v }

var errNil = errors.New("no memory")

type binder struct{}

func (binder) View(v view) (uint64, error) {
	if v.name == "" {
		return 0, errNil
	}
	return v.address, nil
}

func (binder) Use(u use) (uint64, error)            { return uint64(len(u.name)), nil }
func (b binder) Interface(m memory) (uint64, error) { return b.View(m.get()) }

var types = NewTypes[view, use, memory]()

// packOne packs the one argument of a kernel, and returns its words.
func packOne(size int, kind gpuimage.ParamKind, arg any) ([]uint64, error) {
	params, scratch := NewParams(types, []int{size}, []gpuimage.ParamKind{kind}), new(Scratch)
	if _, err := Pack(&params, scratch, binder{}, []any{arg}); err != nil {
		return nil, err
	}
	return scratch.values[:(size+7)/8], nil
}

func TestArgumentsAreLaidOutAsInC(t *testing.T) {
	x := view{"x", 0x1000}
	type mixed struct {
		N     int16
		View  view
		Uses  [2]use
		Any   memory
		Owned *buffer
	}
	for name, c := range map[string]struct {
		arg  any
		size int
		want []uint64
	}{
		"an integer":       {int32(7), 4, []uint64{7}},
		"a float":          {1.5, 8, []uint64{math.Float64bits(1.5)}},
		"nil":              {nil, 8, []uint64{0}},
		"a view":           {x, 8, []uint64{0x1000}},
		"a buffer":         {&buffer{x}, 8, []uint64{0x1000}},
		"a use":            {use{name: "abc"}, 8, []uint64{3}},
		"a struct of them": {mixed{5, x, [2]use{{name: "a"}, {name: "bc"}}, x, &buffer{view{"y", 9}}}, 48, []uint64{5, 0x1000, 1, 2, 0x1000, 9}},
	} {
		got, err := packOne(c.size, 0, c.arg)
		require.NoError(t, err, name)
		assert.Equal(t, c.want, got, name)
	}
}

func TestBadArgumentsAreRefused(t *testing.T) {
	_, err := packOne(4, 0, 7)
	assert.ErrorContains(t, err, "is int, of 8 bytes, but the parameter has 4")
	_, err = packOne(8, 0, "text")
	assert.ErrorContains(t, err, "holds Go pointers")
	_, err = packOne(4, gpuimage.Float, int32(3))
	assert.ErrorContains(t, err, "pass a float32")
	_, err = packOne(4, gpuimage.Integer, float32(3))
	assert.ErrorIs(t, err, errs.ErrInvalid)
	_, err = packOne(8, 0, (*buffer)(nil))
	assert.ErrorIs(t, err, errNil)
	_, err = packOne(16, 0, struct{ A, B *buffer }{A: &buffer{view{"x", 1}}})
	assert.ErrorIs(t, err, errNil)

	params := NewParams(types, []int{4, 4}, nil)
	_, err = Pack(&params, new(Scratch), binder{}, []any{int32(1)})
	assert.ErrorContains(t, err, "it takes 2 arguments, and got 1")
}

func TestPackingAllocatesNothing(t *testing.T) {
	params, scratch, n := NewParams(types, []int{8, 4, 16}, nil), new(Scratch), int32(1000)
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		n++
		x := view{"x", uint64(n)}
		if _, err := Pack(&params, scratch, binder{}, []any{x, n, [2]view{x, x}}); err != nil {
			t.Fatal(err)
		}
	}))
}
