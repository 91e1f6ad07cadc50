//go:build cgo && linux

package main

import "testing"

func TestFiguresArePlainNumbersInTheRightUnit(t *testing.T) {
	copying := row{bytes: 2e9}
	for _, c := range []struct {
		row       row
		contender contender
		seconds   float64
		want      string
	}{
		{row: copying, seconds: 0.045, want: "44.4 GB/s"},
		{row: copying, seconds: 0.00107, want: "1870 GB/s"},
		{row: copying, seconds: 0.00033, contender: contender{copiesNothing: true}, want: "330 µs"},
		{row: row{flops: 7e12}, seconds: 0.01, want: "700 TFLOP/s"},
		{seconds: 49e-9, want: "49 ns"},
		{seconds: 3.731e-6, want: "3.73 µs"},
		{seconds: 999.7e-6, want: "1000 µs"},
		{seconds: 1.234, want: "1230 ms"},
	} {
		if got := c.row.format(c.contender, []float64{c.seconds}); got != c.want {
			t.Errorf("%g seconds are shown as %q, want %q", c.seconds, got, c.want)
		}
	}
}
