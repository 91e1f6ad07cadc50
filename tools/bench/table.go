//go:build cgo && linux

package main

import (
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
)

// contender is one way to do a row's operation.
type contender struct {
	name string
	// run does it n times. A Python contender times itself, and returns the seconds.
	run  func(n int) error
	self func(n int) (seconds float64, err error)
	// bytes overrides the row's, for a baseline of another size.
	bytes int
	// copiesNothing is for a step of a copy, such as its allocation. It is shown as a time, and not as a rate.
	copiesNothing bool
}

// row compares cubind with a baseline. At most one of the two targets is set.
type row struct {
	name             string
	n, bytes         int // operations in one measurement, and bytes in one operation
	cubind, baseline contender
	others           []contender
	maxCost          float64 // cubind's time over the baseline's
	minSpeed         float64 // the inverse
	each             int     // if set, an operation is this many of what the row reports
	noAllocs         bool
	beatsOthers      bool         // cubind must also be quicker than Python's contenders
	flops            float64      // in one operation
	rounds           int          // 0 for the table's
	settle           func() error // runs after each measurement, untimed
	verify           func() error // runs last
}

type table struct {
	only   *regexp.Regexp
	rounds int
	missed []string
}

func (t *table) begin() {
	fmt.Println("| Operation | cubind | Baseline | Ratio (quartiles) | Target | Others |\n|---|---|---|---|---|---|")
}

// below calls run further down the stack. At about one position in a hundred, a
// call into C costs a tenth more, for cubind and for cgo. So that no contender sits
// on one by chance, each round has its own depth.
//
//go:noinline
func below(depth int, run func(int) error, n int) error {
	if depth == 0 {
		return run(n)
	}
	return below(depth-1, run, n)
}

func (r *row) measure(c contender, round int) (seconds float64, err error) {
	if c.self != nil {
		seconds, err = c.self(r.n)
	} else {
		began := time.Now()
		err = below(round%128, c.run, r.n)
		seconds = time.Since(began).Seconds()
	}
	if r.settle != nil {
		err = errors.Join(err, r.settle())
	}
	if c.bytes != 0 {
		seconds *= float64(r.bytes) / float64(c.bytes)
	}
	return seconds / float64(r.n*max(r.each, 1)), err
}

func quantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)-1)+0.5)]
}

// add measures a row and prints it.
func (t *table) add(r row) error {
	if !t.only.MatchString(r.name) {
		return nil
	}
	if r.rounds == 0 {
		r.rounds = t.rounds
	}
	all := append([]contender{r.cubind, r.baseline}, r.others...)
	times, err := r.interleave(all)
	if err != nil {
		return fmt.Errorf("%s: %w", r.name, err)
	}
	ours, theirs, ratios := times[0], times[1], make([]float64, r.rounds)
	for i := range ratios {
		if ratios[i] = ours[i] / theirs[i]; r.minSpeed != 0 {
			ratios[i] = 1 / ratios[i]
		}
	}
	var others []string
	beaten := false
	for i, c := range r.others {
		others = append(others, c.name+" "+r.format(c, times[2+i]))
		beaten = beaten || c.self != nil && quantile(times[2+i], 0.5) <= quantile(ours, 0.5)
	}
	target, err := t.judge(&r, quantile(ratios, 0.5), beaten)
	if err == nil && r.verify != nil {
		err = r.verify()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", r.name, err)
	}
	fmt.Printf("| %s | %s | %s %s | %.2f (%.2f–%.2f) | %s | %s |\n", r.name, r.format(r.cubind, ours), r.baseline.name, r.format(r.baseline, theirs),
		quantile(ratios, 0.5), quantile(ratios, 0.25), quantile(ratios, 0.75), target, strings.Join(others, "; "))
	return nil
}

// limitRow holds a time to a limit, where no baseline would make sense. Its worst round is judged.
type limitRow struct {
	name    string
	limit   time.Duration
	rounds  int
	measure func() (time.Duration, error)
	// also, if set, runs last. It returns a second target's text, and whether that is met.
	also func() (string, bool)
}

// addLimit measures a row, after one round that warms up, and prints it.
func (t *table) addLimit(r limitRow) error {
	if !t.only.MatchString(r.name) {
		return nil
	}
	var seconds []float64
	for range r.rounds + 1 {
		d, err := r.measure()
		if err != nil {
			return fmt.Errorf("%s: %w", r.name, err)
		}
		seconds = append(seconds, d.Seconds())
	}
	seconds = seconds[1:]
	worst := slices.Max(seconds)
	target, met := fmt.Sprintf("worst ≤ %g ms", r.limit.Seconds()*1e3), worst <= r.limit.Seconds()
	if r.also != nil {
		text, alsoMet := r.also()
		target, met = target+", "+text, met && alsoMet
	}
	if !met {
		t.missed = append(t.missed, r.name)
		target += ": **missed**"
	}
	fmt.Printf("| %s | %.2f ms | | | %s | worst of %d: %.2f ms |\n", r.name, quantile(seconds, 0.5)*1e3, target, r.rounds, worst*1e3)
	return nil
}

func (t *table) judge(r *row, ratio float64, beaten bool) (text string, err error) {
	text, met := fmt.Sprintf("time ≤ %g", r.maxCost), ratio <= r.maxCost
	if r.minSpeed != 0 {
		text, met = fmt.Sprintf("speed ≥ %g", r.minSpeed), ratio >= r.minSpeed
	} else if r.maxCost == 0 {
		text, met = "none", true
	}
	if r.beatsOthers {
		text, met = text+", below Python's", met && !beaten
	}
	if r.noAllocs {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err = r.measure(r.cubind, 0)
		runtime.ReadMemStats(&after)
		allocs := int(after.Mallocs-before.Mallocs) / r.n
		text, met = fmt.Sprintf("%s, no allocation (%d)", text, allocs), met && allocs == 0
	}
	if !met {
		t.missed = append(t.missed, r.name)
		text += ": **missed**"
	}
	return text, err
}

// interleave measures the contenders in turns, whose order alternates, after one
// turn that warms up. Python's come last, since another process's use of the GPU
// would disturb the rest, unless one of them is the baseline.
func (r *row) interleave(all []contender) ([][]float64, error) {
	times := make([][]float64, len(all))
	for _, python := range []bool{false, true} {
		rounds := r.rounds
		if python {
			rounds = min(rounds, 5)
		}
		for round := range rounds + 1 {
			for turn := range all {
				i := turn
				if round%2 == 1 {
					i = len(all) - 1 - turn
				}
				if (all[i].self != nil && r.baseline.self == nil) != python {
					continue
				}
				seconds, err := r.measure(all[i], round)
				if err != nil {
					return nil, fmt.Errorf("%s: %w", all[i].name, err)
				} else if round > 0 {
					times[i] = append(times[i], seconds)
				}
			}
		}
	}
	return times, nil
}

// format gives the median, as a rate for a copy and otherwise as a time.
func (r *row) format(c contender, seconds []float64) string {
	switch median := quantile(seconds, 0.5); {
	case r.bytes != 0 && !c.copiesNothing:
		return rounded(float64(r.bytes)/median/1e9) + " GB/s"
	case r.flops != 0:
		return fmt.Sprintf("%.0f TFLOP/s", r.flops/median/1e12)
	case median < 1e-6:
		return fmt.Sprintf("%.0f ns", median*1e9)
	case median >= 1e-3:
		return rounded(median*1e3) + " ms"
	default:
		return rounded(median*1e6) + " µs"
	}
}

// rounded gives x to three significant digits, with no exponent.
func rounded(x float64) string {
	x, _ = strconv.ParseFloat(fmt.Sprintf("%.3g", x), 64) // it reads whatever %g writes
	return strconv.FormatFloat(x, 'f', -1, 64)
}

func repeat(op func() error) func(int) error {
	return func(n int) error {
		for range n {
			if err := op(); err != nil {
				return err
			}
		}
		return nil
	}
}
