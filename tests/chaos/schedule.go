package main

import (
	"math/rand/v2"
	"slices"
	"time"
)

// fault is one step of a schedule.
type fault struct {
	*kind
	// pick chooses the victim among those of the lane.
	pick     int
	duration time.Duration
}

// schedule deals the kinds like a pack of cards, so each comes once before any comes again.
func schedule(seed uint64, n int) []fault {
	r := rand.New(rand.NewPCG(seed, 0))
	faults := make([]fault, 0, n)
	var pack []*kind
	previous := laneCount
	for range n {
		if len(pack) == 0 {
			pack = slices.Clone(kinds)
			r.Shuffle(len(pack), func(i, j int) { pack[i], pack[j] = pack[j], pack[i] })
		}
		// A fault in the same lane would have to wait for the last one.
		i := max(0, slices.IndexFunc(pack, func(k *kind) bool { return k.lane != previous }))
		k := pack[i]
		pack, previous = slices.Delete(pack, i, i+1), k.lane
		duration := time.Duration(float64(k.longest) * (0.25 + 0.75*r.Float64())).Round(100 * time.Millisecond)
		faults = append(faults, fault{kind: k, pick: r.IntN(1 << 30), duration: duration})
	}
	return faults
}
