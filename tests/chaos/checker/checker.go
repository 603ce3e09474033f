// Package checker judges the history of a chaos run against each guarantee.
// It imports nothing of Onceward, so that it cannot share a mistake with it.
package checker

import (
	"fmt"
	"maps"
	"slices"

	"github.com/google/uuid"
)

// fate is what became of a committed message.
type fate struct {
	Entry
	records, effects int
	doneBeforeRepair bool
}

func (f *fate) String() string {
	return fmt.Sprintf("message %s (account %d, version %d)", f.ID, f.Account, f.Version)
}

type check struct {
	*History
	report Report
	fates  []fate
	byID   map[uuid.UUID]*fate
}

// Check judges a history.
func Check(h *History) *Report {
	c := &check{
		History: h,
		report:  Report{Messages: len(h.Ledger), RolledBack: len(h.RolledBack), Violations: map[Guarantee][]string{}},
		fates:   make([]fate, len(h.Ledger)),
		byID:    make(map[uuid.UUID]*fate, len(h.Ledger)),
	}
	c.trace()
	c.atomic()
	c.once()
	c.ordered()
	c.contained()
	c.accounted()
	c.neverBlamed()
	c.plain()
	return &c.report
}

// trace follows each entry of the ledger to the topic and the handler.
func (c *check) trace() {
	for i, entry := range c.Ledger {
		c.fates[i].Entry = entry
		c.byID[entry.ID] = &c.fates[i]
	}
	for _, record := range c.Topic {
		if f := c.byID[record.ID]; f != nil {
			f.records++
		}
	}
	for _, effect := range c.Effects {
		if f := c.byID[effect.ID]; f != nil {
			f.effects++
			f.doneBeforeRepair = f.doneBeforeRepair || !effect.AfterRepair
		}
	}
}

func (c *check) atomic() {
	for _, id := range c.Acknowledged {
		if c.byID[id] == nil {
			c.report.Lost++
			c.report.violate(Atomic, "the commit of message %s was acknowledged, but the ledger lacks it", id)
		}
	}
	for _, id := range c.RolledBack {
		if f := c.byID[id]; f != nil {
			c.report.violate(Atomic, "%s was rolled back, but is in the ledger", f)
		}
	}
	for i := range c.fates {
		if f := &c.fates[i]; f.records == 0 {
			c.report.violate(Atomic, "%s was committed and never published", f)
		} else {
			c.report.Duplicates += f.records - 1
		}
	}
	for _, record := range c.Topic {
		if f := c.byID[record.ID]; f == nil {
			c.report.violate(Atomic, "message %s was published and never committed", record.ID)
		} else if record != f.Message {
			c.report.violate(Atomic, "%s was published as %+v", f, record)
		}
	}
}

func (c *check) once() {
	balances := map[int]int64{}
	for account := range c.Balances {
		balances[account] = 0
	}
	for i := range c.fates {
		f := &c.fates[i]
		balances[f.Account] += f.Amount
		switch {
		case f.effects == 0:
			c.report.Lost++
			c.report.violate(Once, "%s never took effect", f)
		case f.effects > 1:
			c.report.Doubled++
			c.report.violate(Once, "%s took effect %d times", f, f.effects)
		}
	}
	for _, effect := range c.Effects {
		if f := c.byID[effect.ID]; f == nil || effect.Message != f.Message {
			c.report.violate(Once, "%+v took effect, which is not in the ledger", effect.Message)
		}
	}
	for _, account := range slices.Sorted(maps.Keys(balances)) {
		if got, want := c.Balances[account], balances[account]; got != want {
			c.report.violate(Once, "account %d ended with %d, and the ledger gives it %d", account, got, want)
		}
	}
}

// ordered leaves gaps and repeats to once.
func (c *check) ordered() {
	latest := map[int]int{}
	seen := make(map[*fate]bool, len(c.fates))
	for _, effect := range c.Effects {
		f := c.byID[effect.ID]
		if f == nil || seen[f] {
			continue
		}
		seen[f] = true
		if f.Version < latest[f.Account] {
			c.report.OutOfOrder++
			c.report.violate(Ordered, "%s took effect after version %d", f, latest[f.Account])
		}
		latest[f.Account] = max(latest[f.Account], f.Version)
	}
}

func (c *check) contained() {
	stuckAt := map[int]int{}
	for i := range c.fates {
		f := &c.fates[i]
		if !f.Defect.needsRepair() {
			continue
		}
		if at, ok := stuckAt[f.Account]; !ok || f.Version < at {
			stuckAt[f.Account] = f.Version
		}
		if f.doneBeforeRepair {
			c.report.violate(Contained, "the run shows nothing: %s is %s, yet took effect before the repair", f, f.Defect)
		}
	}
	if len(stuckAt) == 0 {
		c.report.violate(Contained, "the run shows nothing: no message needed the repair")
	}
	for i := range c.fates {
		f := &c.fates[i]
		if f.doneBeforeRepair {
			continue
		}
		if at, ok := stuckAt[f.Account]; ok && at <= f.Version {
			c.report.Held++
		} else if f.effects > 0 { // one that never took effect is lost, not held up
			c.report.violate(Contained, "%s waited for the repair of another message", f)
		}
	}
}

func (c *check) accounted() {
	parked := map[*fate]Parked{}
	blamedAt := map[int]int{}
	for _, p := range c.ParkedBeforeRepair {
		f := c.byID[p.ID]
		if f == nil {
			c.report.violate(Accounted, "message %s was parked and never committed", p.ID)
			continue
		}
		parked[f] = p
		if at, ok := blamedAt[f.Account]; p.State != "blocked" && (!ok || f.Version < at) {
			blamedAt[f.Account] = f.Version
		}
	}
	for i := range c.fates {
		f := &c.fates[i]
		if f.doneBeforeRepair {
			continue
		}
		at, blamed := blamedAt[f.Account]
		switch p, ok := parked[f]; {
		case !ok:
			c.report.violate(Accounted, "%s was neither done nor parked before the repair", f)
		case p.State == "blocked" && (!blamed || at > f.Version):
			c.report.violate(Accounted, "%s was blocked behind nothing", f)
		case p.State != "blocked" && p.Error == "":
			c.report.violate(Accounted, "%s was %s without a reason", f, p.State)
		}
	}
	for _, p := range c.ParkedAtEnd {
		c.report.violate(Accounted, "message %s is still %s after the repair: %s", p.ID, p.State, p.Error)
	}
}

// neverBlamed is the part of Accounted that says an outage is not a message's fault.
func (c *check) neverBlamed() {
	for _, p := range slices.Concat(c.Charged, c.ParkedBeforeRepair) {
		if f := c.byID[p.ID]; f != nil && f.Defect == Healthy && p.Attempts > 0 {
			c.report.violate(Accounted, "%s is healthy, and was charged %d attempts: %s", f, p.Attempts, p.Error)
		}
	}
	for _, effect := range c.Effects {
		switch f := c.byID[effect.ID]; {
		case f == nil || effect.Attempt == 1:
		case f.Defect == Healthy:
			c.report.violate(Accounted, "%s is healthy, and took effect at attempt %d", f, effect.Attempt)
		case !f.Defect.needsRepair():
			c.report.Retried++
		}
	}
}

func (c *check) plain() {
	for _, name := range c.Privileges.Superusers {
		c.report.violate(Plain, "the role %s is a superuser", name)
	}
	for _, name := range c.Privileges.Extensions {
		c.report.violate(Plain, "the extension %s is installed", name)
	}
	for _, name := range c.Privileges.Slots {
		c.report.violate(Plain, "the replication slot %s exists", name)
	}
}
