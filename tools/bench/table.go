//go:build cgo && linux

package main

import (
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"slices"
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
}

// row compares cubind with a baseline. Exactly one of the two targets is set.
type row struct {
	name             string
	n, bytes         int // operations in one measurement, and bytes in one operation
	cubind, baseline contender
	others           []contender
	maxCost          float64 // cubind's time over the baseline's
	minSpeed         float64 // the inverse
	noAllocs         bool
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

func (r *row) measure(c contender) (seconds float64, err error) {
	if c.self != nil {
		seconds, err = c.self(r.n)
	} else {
		began := time.Now()
		err = c.run(r.n)
		seconds = time.Since(began).Seconds()
	}
	if r.settle != nil {
		err = errors.Join(err, r.settle())
	}
	if c.bytes != 0 {
		seconds *= float64(r.bytes) / float64(c.bytes)
	}
	return seconds / float64(r.n), err
}

func quantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)-1)+0.5)]
}

// add measures a row in pairs, whose order alternates, after one that warms up.
func (t *table) add(r row) error {
	if !t.only.MatchString(r.name) {
		return nil
	}
	if r.rounds == 0 {
		r.rounds = t.rounds
	}
	var ours, theirs, ratios []float64
	for round := range r.rounds + 1 {
		var pair [2]float64
		for _, i := range []int{round % 2, 1 - round%2} {
			var err error
			if pair[i], err = r.measure([]contender{r.cubind, r.baseline}[i]); err != nil {
				return fmt.Errorf("%s: %w", r.name, err)
			}
		}
		ratio := pair[0] / pair[1]
		if r.minSpeed != 0 {
			ratio = 1 / ratio
		}
		if round > 0 {
			ours, theirs, ratios = append(ours, pair[0]), append(theirs, pair[1]), append(ratios, ratio)
		}
	}
	target, err := t.judge(&r, quantile(ratios, 0.5))
	others, othersErr := r.measureOthers()
	if err = errors.Join(err, othersErr); err == nil && r.verify != nil {
		err = r.verify()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", r.name, err)
	}
	fmt.Printf("| %s | %s | %s %s | %.2f (%.2f–%.2f) | %s | %s |\n", r.name, r.format(ours), r.baseline.name, r.format(theirs),
		quantile(ratios, 0.5), quantile(ratios, 0.25), quantile(ratios, 0.75), target, others)
	return nil
}

func (t *table) judge(r *row, ratio float64) (text string, err error) {
	text, met := fmt.Sprintf("time ≤ %g", r.maxCost), ratio <= r.maxCost
	if r.minSpeed != 0 {
		text, met = fmt.Sprintf("speed ≥ %g", r.minSpeed), ratio >= r.minSpeed
	}
	if r.noAllocs {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err = r.measure(r.cubind)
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

func (r *row) measureOthers() (string, error) {
	var texts []string
	for _, c := range r.others {
		times := make([]float64, 3+1)
		for i := range times {
			var err error
			if times[i], err = r.measure(c); err != nil {
				return "", fmt.Errorf("%s: %w", c.name, err)
			}
		}
		texts = append(texts, c.name+" "+r.format(times[1:]))
	}
	return strings.Join(texts, "; "), nil
}

// format gives the median, as a rate for a copy and otherwise as a time.
func (r *row) format(seconds []float64) string {
	switch median := quantile(seconds, 0.5); {
	case r.bytes != 0:
		return fmt.Sprintf("%.3g GB/s", float64(r.bytes)/median/1e9)
	case median < 1e-6:
		return fmt.Sprintf("%.0f ns", median*1e9)
	default:
		return fmt.Sprintf("%.3g µs", median*1e6)
	}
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
