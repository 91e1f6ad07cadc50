package highlevel_test

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cubind/cubind/cudatest"
	"github.com/cubind/cubind/highlevel"
)

// boxShape is the arguments of View.Box.
type boxShape struct{ width, height, depth, pitch, planePitch int }

// indices lists a box's elements, row by row.
func (b boxShape) indices() (list []int) {
	for i := range b.width * b.height * b.depth {
		list = append(list, i%b.width+i/b.width%b.height*b.pitch+i/b.width/b.height*b.planePitch)
	}
	return list
}

// atEnd returns a box whose last element is v's last, and the index of its first.
func atEnd[T any](v highlevel.View[T], b boxShape) (highlevel.Box[T], int) {
	first := v.Len() - 1 - slices.Max(append(b.indices(), 0))
	return v.Slice(first, v.Len()).Box(b.width, b.height, b.depth, b.pitch, b.planePitch), first
}

// boxShapes has pairs of one size. Between them, they take every way in which a copy is merged or cut up.
var boxShapes = [][2]boxShape{
	{{3, 4, 1, 5, 0}, {3, 4, 1, 3, 0}},
	{{3, 4, 2, 5, 25}, {3, 4, 2, 7, 28}},
	{{3, 4, 5, 5, 20}, {3, 4, 5, 4, 16}},
	{{3, 4, 2, 5, 19}, {3, 4, 2, 3, 12}},
	{{3, 2, 7, 5, 11}, {3, 2, 7, 4, 8}},
	{{3, 2, 3, 3, 7}, {3, 2, 3, 3, 6}},
	{{5, 1, 3, 5, 9}, {5, 1, 3, 100, 5}},
	{{2, 3, 2, 2, 6}, {2, 3, 2, 2, 6}},
	{{1, 1, 1, 1, 0}, {1, 1, 1, 9, 9}},
	{{3, 0, 2, 5, 9}, {3, 0, 2, 3, 0}},
}

func TestBoxesAreCopiedAndLeaveWhatLiesBetweenTheirRows(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		check := func(what string, dst, src highlevel.View[int32], shapes [2]boxShape) {
			upload(t, dst, 0)
			upload(t, src, 1<<24)
			to, toFirst := atEnd(dst, shapes[0])
			from, fromFirst := atEnd(src, shapes[1])
			want, packed, read := numbers(0, dst.Len()), []int32{}, shapes[1].indices()
			for i, index := range shapes[0].indices() {
				want[toFirst+index] = int32(1<<24 + fromFirst + read[i])
				packed = append(packed, want[toFirst+index])
			}
			require.NoError(t, to.CopyFrom(r.stream, from), what)
			same(t, want, download(t, dst), what)

			got := make([]int32, len(packed))
			upload(t, dst, 0)
			require.NoError(t, errors.Join(from.Download(t.Context(), got), to.Upload(t.Context(), packed)), what)
			same(t, packed, got, what+", downloaded")
			same(t, want, download(t, dst), what+", uploaded")
		}
		for _, to := range kinds {
			for _, from := range kinds[:5] {
				dst, src := own(to.alloc(r, 128))(t), own(from.alloc(r, 128))(t)
				for i, shapes := range boxShapes {
					if i < 2 || to.name == "plain" && from.name == "plain" {
						check(fmt.Sprint(from.name, " to ", to.name, shapes), dst.View, src.View, shapes)
					}
				}
			}
		}
		stripes, plain := own(kinds[2].alloc(r, 2*mib))(t), r.numbered(2*mib, 0)
		across := [2]boxShape{{300, 50, 4, 10_000, 500_000}, {300, 50, 4, 301, 301 * 60}}
		check("into several stripes", stripes.View, plain.View, across)
		check("out of several stripes", plain.View, stripes.View, [2]boxShape{across[1], across[0]})
	})
}

func fillsBoxes[T comparable](t *testing.T, r *rig, memory highlevel.Memory, value T, shapes ...boxShape) {
	var zero T
	bytes, size := highlevel.Cast[byte](memory), int(unsafe.Sizeof(zero))
	v := highlevel.Cast[T](bytes.Slice(0, bytes.Len()/size*size))
	for _, shape := range shapes {
		box, first := atEnd(v, shape)
		require.NoError(t, errors.Join(v.Fill(r.stream, zero), box.Fill(r.stream, value)), "%T %v", value, shape)
		want := make([]T, v.Len())
		for _, index := range shape.indices() {
			want[first+index] = value
		}
		same(t, want, download(t, v), fmt.Sprintf("%T %v", value, shape))
	}
}

func TestBoxesAreFilledWithAnyElement(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		shapes := slices.Concat(boxShapes[0][:], boxShapes[1][:], boxShapes[2][:], boxShapes[4][:], boxShapes[5][:], boxShapes[6][:], boxShapes[9][:])
		for _, k := range kinds[:4] {
			memory := own(k.alloc(r, 256))(t)
			fillsBoxes(t, r, memory, byte(7), shapes...)
			fillsBoxes(t, r, memory, int16(0x102), shapes...)
			fillsBoxes(t, r, memory, float32(1.5), shapes...)
			fillsBoxes(t, r, memory, math.Pi, shapes...)
			fillsBoxes(t, r, memory, [3]byte{1, 2, 3}, shapes...)
		}
		fillsBoxes(t, r, own(kinds[2].alloc(r, 2*mib))(t), float32(2), boxShape{300, 100, 2, 10_000, 1_000_001})
	})
}

func TestAPitchMayBeLargerThanTheDriversLimit(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		const pitch = 1<<31 + 8
		rows := own(highlevel.Alloc[byte](r.Device, pitch+4))(t).Rect(4, 2, pitch)
		packed := holding(r, make([]byte, 8)...)
		require.NoError(t, errors.Join(rows.Fill(r.stream, 5), packed.Rect(4, 2, 4).CopyFrom(r.stream, rows)))
		assert.Equal(t, slices.Repeat([]byte{5}, 8), download(t, packed))
	})
}

func TestABadBoxNamesTheCauseAndCopiesNothing(t *testing.T) {
	r := simulate(t, cudatest.GPUs(1))[0]
	x, y := r.numbered(24, 0), r.numbered(24, 100)
	for want, box := range map[string]highlevel.Box[int32]{
		"the pitch 2 is smaller than a row of 3 elements":          x.Rect(3, 2, 2),
		"5 rows of 5 elements, 5 apart, do not fit in 24":          x.Rect(5, 5, 5),
		"between planes is smaller than a plane, which spans 6":    x.Box(2, 2, 2, 4, 5),
		"3 planes that span 6 elements, 10 apart, do not fit in 2": x.Box(2, 2, 3, 4, 10),
		"is negative":    x.Rect(1, -1, 1),
		"do not fit":     x.Box(1, math.MaxInt, math.MaxInt, math.MaxInt, math.MaxInt),
		"out of range":   x.Slice(0, 99).Rect(1, 1, 1),
		"the zero value": {},
	} {
		for _, err := range []error{
			box.Fill(r.stream, 1), box.CopyFrom(r.stream, y.Rect(1, 1, 1)), y.Rect(1, 1, 1).CopyFrom(r.stream, box), box.Upload(t.Context(), nil),
		} {
			refused(t, err, highlevel.ErrInvalid, want)
		}
	}
	refused(t, x.Rect(2, 3, 4).CopyFrom(r.stream, y.Rect(3, 2, 4)), highlevel.ErrInvalid, "has 2×3×1 elements and the source 3×2×1")
	refused(t, x.Rect(2, 3, 4).Download(t.Context(), make([]int32, 5)), highlevel.ErrInvalid, "the box has 6 elements and the slice 5")
	refused(t, x.Rect(2, 3, 4).CopyFrom(r.stream, x.Slice(9, 24).Rect(2, 3, 2)), highlevel.ErrInvalid, "overlap")
	holds(t, x.View, 0)
	holds(t, y.View, 100)
	require.NoError(t, x.Rect(2, 2, 4).CopyFrom(r.stream, x.Slice(2, 24).Rect(2, 2, 4)), "their rows alternate")
	assert.Equal(t, []int32{2, 3, 2, 3, 6, 7, 6, 7}, download(t, x.Slice(0, 8)))
}
