package parking

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/onceward/onceward/internal/pgrun"
	"github.com/onceward/onceward/internal/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

func TestPickingAndReleasingWalkNoTable(t *testing.T) {
	t.Parallel()
	long := KeyLane("g", "t", []byte("k"), "")
	testenv.StaleStatistics(t, func(d *testenv.DB) {
		// The slow lanes are due first, so a pick that leaves them out must not pass over them.
		d.Do(`INSERT INTO onceward.hold (lane, consumer_group, topic, slow, retry_at)
			SELECT gen_random_uuid(), 'g', 't', slow, now() + (hours - slow::integer) * interval '1 hour'
			FROM generate_series(1, 3000), unnest(ARRAY[false, true]) slow, unnest(ARRAY[-1, 5]) hours`)
		d.Do(`INSERT INTO onceward.hold (lane, consumer_group, topic, slow, leased_until) VALUES ($1, 'g', 't', true, '-infinity')`, long)
		d.Do(`INSERT INTO onceward.parked (lane, size, consumer_group, topic, message_id) SELECT $1, 1, 'g', 't', n FROM generate_series(1, 10000) n`, long)
		d.Do(`UPDATE onceward.hold SET retry_at = NULL WHERE lane = $1`, long)
	}, func(d *testenv.DB) {
		for _, slowToo := range []bool{false, true} {
			assert.Less(t, d.Cost(pgrun.Settings, pickLanes, "g", nil, 10, 10, slowToo), 1000)
		}
		assert.Less(t, d.Cost(pgrun.Settings, selectWait, "g"), 1000)
		for _, sql := range release {
			assert.Less(t, d.Cost(pgrun.Settings, sql, []Lane{long}), 1000, sql)
		}
	})
}
