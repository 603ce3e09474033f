package outbox

import (
	"maps"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// floorModel is writers and a reader, whose steps interleave in any order that PostgreSQL allows.
type floorModel struct {
	sequence int64
	writers  []*modelWriter
	started  int
	visible  map[int64]bool // committed and not yet read

	cursor    cursor
	horizon   horizon
	lastStamp *int64 // the first half of a sample
}

// modelWriter holds the write lock on the pending table.
type modelWriter struct {
	name     string
	stamps   []int64
	prepared bool
}

func (m *floorModel) pick(t *rapid.T) *modelWriter {
	if len(m.writers) == 0 {
		t.Skip()
	}
	return m.writers[rapid.IntRange(0, len(m.writers)-1).Draw(t, "writer")]
}

func (m *floorModel) end(w *modelWriter, commit bool) {
	m.writers = slices.DeleteFunc(m.writers, func(other *modelWriter) bool { return other == w })
	for _, stamp := range w.stamps {
		if commit {
			m.visible[stamp] = true
		}
	}
}

func (m *floorModel) sample() {
	if m.lastStamp == nil {
		m.lastStamp = new(m.sequence)
		return
	}
	s := sample{lastStamp: *m.lastStamp}
	for _, w := range m.writers {
		if w.prepared {
			s.prepared = append(s.prepared, "prepared "+w.name)
		} else {
			s.active = append(s.active, w.name)
		}
	}
	m.horizon.observe(s)
	m.lastStamp = nil
}

func (m *floorModel) covers(stamp int64) bool {
	for i, first := range m.cursor.first {
		if first <= stamp && stamp <= m.cursor.last[i] {
			return true
		}
	}
	return false
}

func (m *floorModel) read(t *rapid.T, limit int) {
	stamps := slices.Sorted(maps.Keys(m.visible))
	stamps = stamps[:min(limit, len(stamps))]
	m.cursor = m.cursor.after(stamps, len(stamps) == limit, m.horizon.settled)
	for _, stamp := range stamps {
		delete(m.visible, stamp)
		require.False(t, m.covers(stamp), "stamp %d would be read twice", stamp)
	}
}

func TestTheFloorNeverPassesAMessageAndAlwaysCatchesUp(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		m := &floorModel{visible: map[int64]bool{}, cursor: newCursor()}
		t.Repeat(map[string]func(*rapid.T){
			"lock": func(*rapid.T) {
				m.started++
				m.writers = append(m.writers, &modelWriter{name: strconv.Itoa(m.started)})
			},
			"stamp": func(t *rapid.T) {
				if w := m.pick(t); !w.prepared {
					m.sequence++
					w.stamps = append(w.stamps, m.sequence)
				}
			},
			"commit at once": func(t *rapid.T) {
				for range rapid.IntRange(1, 4).Draw(t, "messages") {
					m.sequence++
					m.visible[m.sequence] = true
				}
			},
			"prepare": func(t *rapid.T) { m.pick(t).prepared = true },
			"end":     func(t *rapid.T) { m.end(m.pick(t), rapid.Bool().Draw(t, "commit")) },
			"sample":  func(*rapid.T) { m.sample() },
			"sample whole": func(*rapid.T) {
				m.sample()
				m.sample()
			},
			"read": func(t *rapid.T) { m.read(t, rapid.IntRange(1, 4).Draw(t, "limit")) },
			"": func(t *rapid.T) {
				unread := slices.Collect(maps.Keys(m.visible))
				for _, w := range m.writers {
					unread = append(unread, w.stamps...)
				}
				for _, stamp := range append(unread, m.sequence+1) {
					require.True(t, m.covers(stamp), "stamp %d would be missed", stamp)
				}
			},
		})

		for len(m.writers) > 0 {
			m.end(m.writers[0], false)
		}
		for range 6 {
			m.sample()
		}
		m.read(t, len(m.visible)+1)
		require.Equal(t, cursor{first: []int64{m.sequence + 1}, last: []int64{lastStamp}}, m.cursor)
	})
}
