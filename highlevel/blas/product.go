package blas

import (
	"errors"
	"fmt"
	"math"

	"github.com/cubind/cubind"
	"github.com/cubind/cubind/highlevel"
	"github.com/cubind/cubind/lib/cublas"
)

// Activation is a function that a product applies to each element of its result.
type Activation int

// The activations.
const (
	NoActivation Activation = iota
	// ReLU is max(x, 0).
	ReLU
	// GELU is the approximation with tanh, which PyTorch calls gelu(approximate="tanh").
	GELU
)

// Options adds to a product. T is the type of the result.
type Options[T Element] struct {
	// Bias, if it is set, has an element for each column of the result, and is added to every row.
	// Some kernels round to the result's type before they add it, as well as after.
	Bias highlevel.View[T]
	// Activation comes last, after the bias.
	Activation Activation
	// TF32 lets the GPU round float32 inputs to 11 significant bits, which is several times faster. Other types ignore it.
	TF32 bool
}

// Mul queues c = a×b. It is [Gemm] with alpha 1, beta 0 and no options.
func Mul[In, Out Element](h *Handle, stream *highlevel.Stream, c Matrix[Out], a, b Matrix[In]) error {
	return Gemm(h, stream, 1, a, b, 0, c, Options[Out]{})
}

// Gemm queues c = activation(alpha×a×b + beta×c + bias). If beta is 0, c is not read, and if alpha is 0, neither are a and b.
//
// c has the type of a and b, or is float32 where they have 16 bits. Sums are made in float32, or in
// float64 for that type. If c is a batch, each input is a batch of the same count, or one matrix that serves for all.
//
// A shape that does not fit, or a result that overlaps an input, is [highlevel.ErrInvalid], and nothing is queued.
func Gemm[In, Out Element](h *Handle, stream *highlevel.Stream, alpha float64, a, b Matrix[In], beta float64, c Matrix[Out], options Options[Out]) error {
	if stream == nil {
		return describe("multiply matrices", nil, invalid("the stream is nil"))
	}
	var p product
	p.alpha, p.beta, p.activation, p.tf32 = alpha, beta, options.Activation, options.TF32
	a.describe(&p.a)
	b.describe(&p.b)
	c.describe(&p.c)
	uses := append(make([]highlevel.Use, 0, 5), h.use(), highlevel.Reads(a.view), highlevel.Reads(b.view), highlevel.Writes(c.view))
	if p.hasBias = options.Bias != (highlevel.View[Out]{}); p.hasBias {
		bias := MatrixOf(options.Bias, 1, options.Bias.Len())
		bias.describe(&p.bias)
		uses = append(uses, highlevel.Reads(options.Bias))
	}
	err := p.check()
	if err == nil {
		err = h.queue(stream, &p, uses)
	}
	return describe("multiply matrices", stream.Device(), err)
}

// product is a call of Gemm without its type parameters.
type product struct {
	a, b, c, bias operand
	alpha, beta   float64
	activation    Activation
	hasBias, tf32 bool
}

// operand is a matrix without its type.
type operand struct {
	placed
	length int // of its view
	kind   cublas.DataType
	err    error // why the view could not be made
}

// describe fills in an operand. They are large, and copying them would show in the time of a small product.
func (m *Matrix[T]) describe(o *operand) {
	o.shape, o.ptr, o.length = m.shape, m.view.Ptr(), m.view.Len()
	switch any(*new(T)).(type) {
	case float32:
		o.kind, o.size = cublas.R32F, 4
	case float64:
		o.kind, o.size = cublas.R64F, 8
	case cubind.Float16:
		o.kind, o.size = cublas.R16F, 2
	case cubind.BFloat16:
		o.kind, o.size = cublas.R16BF, 2
	}
	if m.view.Device() == nil {
		o.err = m.view.Err()
	}
}

// check refuses all that can be known without the stream, and simplifies the shapes.
func (p *product) check() error {
	names := [...]string{"c", "a", "b", "the bias"}
	all := []*operand{&p.c, &p.a, &p.b, &p.bias}
	if !p.hasBias {
		all = all[:3]
	}
	for i, o := range all {
		if o.err != nil {
			return fmt.Errorf("%s: %w", names[i], o.err)
		}
		if err := o.check(names[i], o.length); err != nil {
			return err
		}
		o.simplify()
	}
	if err := p.checkSettings(); err != nil {
		return err
	}
	if err := p.checkSizes(); err != nil {
		return err
	}
	if !p.c.empty() && !p.c.distinct() {
		return invalid("the matrices of c (%s) may overlap: they must follow each other, or lie side by side within the stride", p.c.String())
	}
	for i, o := range all[1:] {
		if p.c.mayOverlap(&o.placed) {
			return invalid("c overlaps %s: give the result memory of its own", names[i+1])
		}
	}
	return nil
}

func (p *product) checkSettings() error {
	tooLarge := func(x float64) bool { return math.IsInf(float64(float32(x)), 0) && !math.IsInf(x, 0) }
	switch {
	case p.c.kind != p.a.kind && (p.a.size != 2 || p.c.kind != cublas.R32F):
		return invalid("c must have the type of a and b, or be float32 where they have 16 bits")
	case p.activation < NoActivation || p.activation > GELU:
		return invalid("there is no activation %d", int(p.activation))
	case p.a.kind != cublas.R64F && (tooLarge(p.alpha) || tooLarge(p.beta)):
		return invalid("alpha (%g) or beta (%g) is too large for float32", p.alpha, p.beta)
	}
	return nil
}

func (p *product) checkSizes() error {
	m, k := p.a.dims()
	bRows, n := p.b.dims()
	switch {
	case p.c.transposed:
		return invalid("c is transposed: multiply b.T() by a.T() instead")
	case bRows != k:
		return invalid("a is %d×%d and b is %d×%d: the columns of a must be as many as the rows of b", m, k, bRows, n)
	case p.c.rows != m || p.c.cols != n:
		return invalid("a×b is %d×%d, and c is %d×%d", m, n, p.c.rows, p.c.cols)
	case p.a.count != 1 && p.a.count != p.c.count, p.b.count != 1 && p.b.count != p.c.count:
		return invalid("a, b and c have %d, %d and %d matrices: an input must have one, or as many as c", p.a.count, p.b.count, p.c.count)
	case p.hasBias && p.bias.cols != n:
		return invalid("the bias has %d elements, and c has %d columns", p.bias.cols, n)
	}
	return nil
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", highlevel.ErrInvalid, fmt.Sprintf(format, args...))
}

// describe makes err a [highlevel.Error] that names the caller's operation, and not the step that failed.
func describe(op string, dev *highlevel.Device, err error) error {
	if err == nil {
		return nil
	}
	described := highlevel.Error{Device: -1, Err: err}
	if step, ok := errors.AsType[*highlevel.Error](err); ok && error(step) == err { //nolint:errorlint // only the outermost is replaced
		described = *step
	} else if dev != nil {
		described.Device = dev.Properties().Ordinal
	}
	described.Op = op
	return &described
}
