package main

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// subject is a contender in one situation.
type subject string

// quantity is something that is measured of a subject. Its value is its unit.
type quantity string

const (
	rate      quantity = "a second"
	topicP50  quantity = "ms p50 to the topic"
	topicP99  quantity = "ms p99 to the topic"
	effectP50 quantity = "ms p50 to the effect"
	effectP99 quantity = "ms p99 to the effect"
	roundTrip quantity = "ms round trip"
	memory    quantity = "MB"
	idleCPU   quantity = "% of a core"
	pruned    quantity = "% pruned"
	// These are for each message.
	ownCPU    quantity = "µs own CPU"
	serverCPU quantity = "µs database CPU"
	walBytes  quantity = "bytes of WAL"
	diskBytes quantity = "bytes on disk"
)

// sample is what one run measured.
type sample map[quantity]float64

func (s sample) plus(other sample) sample {
	sum := sample{}
	maps.Copy(sum, s)
	for q, value := range other {
		sum[q] += value
	}
	return sum
}

func (s sample) String() string {
	var values []string
	for _, q := range slices.Sorted(maps.Keys(s)) {
		values = append(values, number(s[q])+" "+string(q))
	}
	return strings.Join(values, ", ")
}

// figures holds the runs of each subject.
type figures map[subject][]sample

// runs returns the values of a quantity, in ascending order.
func (f figures) runs(of subject, q quantity) (values []float64) {
	for _, s := range f[of] {
		if value, ok := s[q]; ok {
			values = append(values, value)
		}
	}
	slices.Sort(values)
	return values
}

// median returns NaN for what was not measured.
func (f figures) median(of subject, q quantity) float64 {
	values := f.runs(of, q)
	if n := len(values); n > 0 {
		return (values[(n-1)/2] + values[n/2]) / 2
	}
	return math.NaN()
}

// percentile returns the least value that is no lower than a share of values, which it sorts.
func percentile(values []float64, share float64) float64 {
	slices.Sort(values)
	return values[int(math.Ceil(share*float64(len(values))))-1]
}

// number writes x to three significant digits, or two decimal places if that is fewer.
func number(x float64) string {
	if math.IsNaN(x) {
		return "-"
	} else if x < 1 {
		return fmt.Sprintf("%.2f", x)
	}
	x, _ = strconv.ParseFloat(fmt.Sprintf("%.2e", x), 64)
	text := strconv.FormatFloat(x, 'f', max(0, 2-int(math.Log10(x))), 64)
	for i := len(text) - 3; i > 0 && x >= 1000; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}
