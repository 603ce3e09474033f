package tests

import (
	"bytes"
	"flag"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/internal/testenv"
)

var benchRows = flag.Int("rows", 10_000_000, "messages for BenchmarkCommands")

// The rows are written as the trigger, the relay and the consumer would leave them, in a fraction of the time.
const (
	fillOutbox = `
ALTER TABLE onceward.outbox DISABLE TRIGGER USER;
INSERT INTO onceward.outbox (topic, key, payload, size)
SELECT 'orders', 'order-' || n %% 1000000, to_json(repeat('x', 254)), 270 FROM generate_series(1, %d) n;
INSERT INTO onceward.pending (id, size, topic) SELECT id, size, topic FROM onceward.outbox;
ALTER TABLE onceward.outbox ENABLE TRIGGER stamp_message`

	// One message in 101 is lost.
	deliverAll = `
INSERT INTO onceward.receipt (settled_at, ids)
SELECT clock_timestamp(), array_agg(id ORDER BY stamp) FROM onceward.pending GROUP BY stamp / 5000 ORDER BY stamp / 5000;
INSERT INTO onceward.subscription (consumer_group, topic) VALUES ('billing', 'orders');
INSERT INTO onceward.inbox (consumer_group, topic, message_id, origin_at) SELECT 'billing', topic, id, now() FROM onceward.pending WHERE stamp % 101 > 0;
TRUNCATE onceward.pending`

	textbookStatus = `SELECT o.topic, count(*), min(created_at) FROM onceward.pending JOIN onceward.outbox o USING (id) GROUP BY o.topic`
)

// BenchmarkCommands times each of the operator's commands once on a large database, beside a query that counts its backlog.
func BenchmarkCommands(b *testing.B) {
	d, broker := testenv.Database(b), testenv.SharedKafka(b).URL
	d.Do(fmt.Sprintf(fillOutbox, *benchRows))
	d.Do("VACUUM ANALYZE")
	began := time.Now()
	d.Do(textbookStatus)
	textbook := time.Since(began)
	b.Logf("a join that counts the backlog: %.2f s", textbook.Seconds())

	measure := func(what string, code int, cmd *exec.Cmd) []byte {
		var log bytes.Buffer
		cmd.Env, cmd.Stderr = append(cmd.Env, "ONCEWARD_DATABASE="+d.URL, "ONCEWARD_BROKER="+broker), &log
		began := time.Now()
		output, _ := cmd.Output() // the exit code tells
		took := time.Since(began)
		require.Equal(b, code, cmd.ProcessState.ExitCode(), log.String())
		b.Logf("%s: %.2f s, %.2f of the join", what, took.Seconds(), took.Seconds()/textbook.Seconds())
		return output
	}
	last := d.Strings("SELECT id::text FROM onceward.pending ORDER BY stamp DESC LIMIT 1")[0]
	require.Contains(b, string(measure("status, all pending", 0, command("relay", "status"))), fmt.Sprint(*benchRows))
	measure("explain ID, all pending", 0, command("relay", "explain", last))

	d.Do(deliverAll)
	d.Do("VACUUM ANALYZE")
	measure("status, all handled", 0, command("consumer", "status"))
	measure("explain ID, all handled", 0, command("consumer", "explain", last))
	measure("explain --key", 0, command("relay", "explain", "--topic", "orders", "--key", "order-42"))
	missing := measure("audit", 3, command("consumer", "audit", "--group", "billing", "--producer-database", d.URL))
	require.Equal(b, *benchRows/101, strings.Count(string(missing), "\n"))
	republish := command("relay", "republish", "--force", "-")
	republish.Stdin = bytes.NewReader(missing)
	measure("republish of its findings", 0, republish)
	measure("erase", 0, command("relay", "erase", "--topic", "orders", "--key", "order-42"))
}
