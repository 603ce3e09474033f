package checker_test

import (
	"encoding/json"
	"go/build"
	"os"
	"slices"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/tests/chaos/checker"
)

// history is a recorded one, with ways to spoil it.
type history struct {
	checker.History
	t *testing.T
}

// recorded reads the history.json of "bin/chaos -keep -messages 200 -faults 5 -seed 0".
func recorded(t *testing.T) *history {
	text, err := os.ReadFile("testdata/history.json")
	require.NoError(t, err)
	h := &history{t: t}
	require.NoError(t, json.Unmarshal(text, &h.History))
	return h
}

func find[T any](t *testing.T, list []T, match func(T) bool) *T {
	t.Helper()
	i := slices.IndexFunc(list, match)
	require.NotEqual(t, -1, i, "the recorded history has no %T for this test", list)
	return &list[i]
}

func (h *history) effect(id uuid.UUID) *checker.Effect {
	return find(h.t, h.Effects, func(e checker.Effect) bool { return e.ID == id })
}

func (h *history) parked(state string) *checker.Parked {
	return find(h.t, h.ParkedBeforeRepair, func(p checker.Parked) bool { return p.State == state })
}

// neighbours returns two healthy messages that follow each other in an account that was never stuck.
func (h *history) neighbours() (first, second checker.Message) {
	ordinary := func(e checker.Entry) bool {
		return e.Defect == checker.Healthy && !slices.ContainsFunc(h.Effects, func(other checker.Effect) bool {
			return other.Account == e.Account && other.AfterRepair
		})
	}
	for _, a := range h.Ledger {
		for _, b := range h.Ledger {
			if a.Account == b.Account && a.Version+1 == b.Version && ordinary(a) && ordinary(b) {
				return a.Message, b.Message
			}
		}
	}
	h.t.Fatal("the recorded history has no account with two ordinary messages")
	return first, second
}

func (h *history) ordinary() checker.Message {
	m, _ := h.neighbours()
	return m
}

func (h *history) unpublish(m checker.Message) {
	h.Topic = slices.DeleteFunc(h.Topic, func(record checker.Message) bool { return record == m })
}

func (h *history) undo(m checker.Message) {
	h.Effects = slices.DeleteFunc(h.Effects, func(e checker.Effect) bool { return e.Message == m })
	h.Balances[m.Account] -= m.Amount
}

func TestAcceptsARecordedHistory(t *testing.T) {
	h := recorded(t)
	report := checker.Check(&h.History)
	require.Empty(t, report.Broken(), report.String())
	require.Zero(t, report.Lost+report.Doubled+report.OutOfOrder)
	require.Equal(t, len(h.Ledger), report.Messages)
	require.Equal(t, len(h.Topic)-len(h.Ledger), report.Duplicates)
	require.Equal(t, len(h.ParkedBeforeRepair), report.Held)
	require.Positive(t, report.Retried)
}

func TestAcceptsWhatTheGuaranteesAllow(t *testing.T) {
	h := recorded(t)
	first, second := h.neighbours()
	h.Topic = append(h.Topic, second, first) // duplicates, in any order
	h.Acknowledged = h.Acknowledged[1:]      // a commit whose outcome its writer never learnt
	report := checker.Check(&h.History)
	require.Empty(t, report.Broken(), report.String())
}

func TestRejectsASpoiledHistory(t *testing.T) {
	type broken = []checker.Guarantee
	for name, c := range map[string]struct {
		spoil                     func(*history)
		want                      broken
		lost, doubled, outOfOrder int
	}{
		"lost by the relay": {
			spoil: func(h *history) { m := h.ordinary(); h.unpublish(m); h.undo(m) },
			want:  broken{checker.Atomic, checker.Once, checker.Accounted}, lost: 1,
		},
		"lost by the consumer": {
			spoil: func(h *history) { h.undo(h.ordinary()) },
			want:  broken{checker.Once, checker.Accounted}, lost: 1,
		},
		"lost by the database": {
			spoil: func(h *history) { h.Acknowledged = append(h.Acknowledged, uuid.New()) },
			want:  broken{checker.Atomic}, lost: 1,
		},
		"doubled": {
			spoil: func(h *history) {
				m := h.ordinary()
				h.Effects = append(h.Effects, *h.effect(m.ID))
				h.Balances[m.Account] += m.Amount
			},
			want: broken{checker.Once}, doubled: 1,
		},
		"swapped": {
			spoil: func(h *history) {
				first, second := h.neighbours()
				a, b := h.effect(first.ID), h.effect(second.ID)
				*a, *b = *b, *a
			},
			want: broken{checker.Ordered}, outOfOrder: 1,
		},
		"published though rolled back": {
			spoil: func(h *history) { h.Topic = append(h.Topic, checker.Message{ID: h.RolledBack[0]}) },
			want:  broken{checker.Atomic},
		},
		"committed though rolled back": {
			spoil: func(h *history) { h.RolledBack = append(h.RolledBack, h.ordinary().ID) },
			want:  broken{checker.Atomic},
		},
		"published with another payload": {
			spoil: func(h *history) { h.Topic[0].Amount++ },
			want:  broken{checker.Atomic},
		},
		"an effect from nowhere": {
			spoil: func(h *history) { h.Effects = append(h.Effects, checker.Effect{Attempt: 1}) },
			want:  broken{checker.Once},
		},
		"a wrong balance": {
			spoil: func(h *history) { h.Balances[h.ordinary().Account]++ },
			want:  broken{checker.Once},
		},
		"held up by another key": {
			spoil: func(h *history) { h.effect(h.ordinary().ID).AfterRepair = true },
			want:  broken{checker.Contained, checker.Accounted},
		},
		"poison that did no harm": {
			spoil: func(h *history) {
				poison := find(h.t, h.Ledger, func(e checker.Entry) bool { return e.Defect == checker.Poison })
				h.effect(poison.ID).AfterRepair = false
			},
			want: broken{checker.Contained},
		},
		"neither done nor parked": {
			spoil: func(h *history) {
				id := h.parked("blocked").ID
				h.ParkedBeforeRepair = slices.DeleteFunc(h.ParkedBeforeRepair, func(p checker.Parked) bool { return p.ID == id })
			},
			want: broken{checker.Accounted},
		},
		"dead without a reason": {
			spoil: func(h *history) { h.parked("dead").Error = "" },
			want:  broken{checker.Accounted},
		},
		"blocked behind nothing": {
			spoil: func(h *history) { h.parked("dead").State = "blocked" },
			want:  broken{checker.Accounted},
		},
		"still parked after the repair": {
			spoil: func(h *history) { h.ParkedAtEnd = append(h.ParkedAtEnd, *h.parked("dead")) },
			want:  broken{checker.Accounted},
		},
		"blamed by the consumer for an outage": {
			spoil: func(h *history) { h.effect(h.ordinary().ID).Attempt = 2 },
			want:  broken{checker.Accounted},
		},
		"blamed by the relay for an outage": {
			spoil: func(h *history) {
				h.Charged = append(h.Charged, checker.Parked{ID: h.ordinary().ID, State: "retrying", Attempts: 1})
			},
			want: broken{checker.Accounted},
		},
		"a superuser": {
			spoil: func(h *history) { h.Privileges.Superusers = []string{"producer"} },
			want:  broken{checker.Plain},
		},
		"an extension": {
			spoil: func(h *history) { h.Privileges.Extensions = []string{"pgcrypto"} },
			want:  broken{checker.Plain},
		},
		"a replication slot": {
			spoil: func(h *history) { h.Privileges.Slots = []string{"outbox"} },
			want:  broken{checker.Plain},
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := recorded(t)
			c.spoil(h)
			report := checker.Check(&h.History)
			require.Equal(t, c.want, report.Broken(), report.String())
			require.Equal(t, []int{c.lost, c.doubled, c.outOfOrder}, []int{report.Lost, report.Doubled, report.OutOfOrder})
			for _, g := range c.want {
				require.Regexp(t, "(?m)^"+string(g)+" +BROKEN", report.String())
			}
		})
	}
}

func TestImportsNothingOfOnceward(t *testing.T) {
	pkg, err := build.ImportDir(".", 0)
	require.NoError(t, err)
	require.NotEmpty(t, pkg.Imports)
	for _, path := range pkg.Imports {
		require.NotContains(t, path, "onceward")
	}
}
