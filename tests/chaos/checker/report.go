package checker

import (
	"fmt"
	"strings"
)

// Guarantee is the name of one of Onceward's promises.
type Guarantee string

// The guarantees, as docs/guarantees.md states them.
const (
	Atomic    Guarantee = "Atomic"
	Once      Guarantee = "Once"
	Ordered   Guarantee = "Ordered"
	Contained Guarantee = "Contained"
	Accounted Guarantee = "Accounted"
	Plain     Guarantee = "Plain"
)

var guarantees = []Guarantee{Atomic, Once, Ordered, Contained, Accounted, Plain}

// Report is the checker's judgement of a history.
type Report struct {
	// Messages were committed. Of those, Retried failed at first and Held waited for the repair.
	Messages, Retried, Held int
	RolledBack              int
	// Duplicates counts a message's records on the topic after its first. They break no guarantee.
	Duplicates int

	Lost, Doubled, OutOfOrder int
	Violations                map[Guarantee][]string
}

func (r *Report) violate(g Guarantee, format string, args ...any) {
	r.Violations[g] = append(r.Violations[g], fmt.Sprintf(format, args...))
}

// Broken returns the guarantees that did not hold.
func (r *Report) Broken() []Guarantee {
	var broken []Guarantee
	for _, g := range guarantees {
		if len(r.Violations[g]) > 0 {
			broken = append(broken, g)
		}
	}
	return broken
}

// String gives the figures, and each guarantee's verdict with its first few violations.
func (r *Report) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%d messages committed and %d rolled back; %d retried and %d held until the repair\n", r.Messages, r.RolledBack, r.Retried, r.Held)
	fmt.Fprintf(&b, "%d duplicates on the topic\n", r.Duplicates)
	fmt.Fprintf(&b, "%d lost, %d doubled, %d out of order\n\n", r.Lost, r.Doubled, r.OutOfOrder)
	for _, g := range guarantees {
		found := r.Violations[g]
		if len(found) == 0 {
			fmt.Fprintf(&b, "%-10s holds\n", g)
			continue
		}
		fmt.Fprintf(&b, "%-10s BROKEN, violations: %d\n", g, len(found))
		for _, violation := range found[:min(len(found), 5)] {
			fmt.Fprintf(&b, "    %s\n", violation)
		}
	}
	return b.String()
}
