package outbox

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/onceward/onceward/health"
	"github.com/onceward/onceward/internal/pgrun"
	"github.com/onceward/onceward/internal/retry"
	"github.com/onceward/onceward/internal/status"
)

// A standby takes over within stallLimit + leaseTime + standbyPoll of a fault.
const (
	leaseTime     = status.LeaseTime
	renewInterval = time.Second
	standbyPoll   = 500 * time.Millisecond
	// stallLimit is how long a step may take before the relay stops renewing. One
	// that reaches the database but not the broker must make way too.
	stallLimit = 3 * time.Second
)

const (
	// A lease from the future has lapsed too: the clock was set back, or is another host's.
	lapsed = `now() NOT BETWEEN l.renewed_at - make_interval(secs => $3::float8) AND l.renewed_at + make_interval(secs => $3::float8)`

	// The first test spares a standby the row lock, which is a write.
	takeLease = `
INSERT INTO onceward.lease AS l (holder, name)
SELECT $1::uuid, $2::text
WHERE $4::boolean AND NOT EXISTS (SELECT FROM onceward.lease l WHERE only_row AND holder <> $1::uuid AND NOT ` + lapsed + `)
ON CONFLICT (only_row) DO UPDATE SET holder = excluded.holder, name = excluded.name, renewed_at = now()
WHERE l.holder = excluded.holder OR ` + lapsed

	selectRival = `SELECT coalesce((SELECT name FROM onceward.lease WHERE only_row AND holder <> $1::uuid), '')`
	deleteLease = `DELETE FROM onceward.lease WHERE only_row AND holder = $1::uuid`
)

// lease makes one relay the active one, by the database's clock. A deposed relay
// sends a message only after those before it, so its late sends are mere
// duplicates. It is therefore not fenced, and finishes its batch.
type lease struct {
	pool         *pgxpool.Pool
	holder, name string
	log          *slog.Logger
	loop         *health.Loop
}

func newLease(pool *pgxpool.Pool, log *slog.Logger, loop *health.Loop) *lease {
	host, _ := os.Hostname() // only for the log
	return &lease{pool: pool, holder: uuid.NewString(), name: fmt.Sprintf("%s, pid %d", host, os.Getpid()), log: log, loop: loop}
}

// renew takes or extends the lease if wanted. It returns the name of any other relay that has it.
func (l *lease) renew(ctx context.Context, wanted bool) (rival string, err error) {
	err = l.loop.Do(pgrun.Stuck, func() error {
		return pgrun.Batch(ctx, l.pool, "renew the lease", func(batch *pgx.Batch) {
			batch.Queue(pgrun.CommitLazily)
			batch.Queue(takeLease, l.holder, l.name, leaseTime.Seconds(), wanted)
			batch.Queue(selectRival, l.holder).QueryRow(pgrun.Scan(&rival))
		})
	})
	return rival, err
}

// acquire waits for the lease, and returns false if ctx ends first.
func (l *lease) acquire(ctx context.Context) bool {
	for announced := ""; ctx.Err() == nil; retry.Sleep(ctx, standbyPoll) {
		var rival string
		if retry.Forever(ctx, l.log, func() (err error) { rival, err = l.renew(ctx, true); return err }) != nil {
			break
		}
		if rival == "" {
			l.log.Info("this relay is now the active one")
			return true
		}
		if rival != announced {
			l.log.Info("standing by", "active", rival)
			announced = rival
		}
	}
	return false
}

// hold renews the lease while work is flowing. It returns when another relay has it, or ctx ends.
func (l *lease) hold(ctx context.Context, flowing func() bool) {
	for retry.Sleep(ctx, renewInterval) {
		var rival string
		_ = retry.Forever(ctx, l.log, func() (err error) { rival, err = l.renew(ctx, flowing()); return err })
		if rival != "" {
			l.log.Warn("another relay has taken over", "active", rival)
			return
		}
	}
}

// release lets a standby take over at once. If that fails, the lease lapses.
func (l *lease) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = pgrun.Batch(ctx, l.pool, "release the lease", func(batch *pgx.Batch) {
		batch.Queue(pgrun.CommitLazily)
		batch.Queue(deleteLease, l.holder)
	})
}
