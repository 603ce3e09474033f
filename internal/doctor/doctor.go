// Package doctor looks for what would stop a relay or a consumer, or lose its messages.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/db"
	"github.com/onceward/onceward/internal/pgerr"
	"github.com/onceward/onceward/internal/pgrun"
	"github.com/onceward/onceward/internal/position"
)

// OK is the level of a check that found nothing.
const OK broker.Level = "ok"

// Finding is the result of a check. Each that is not [OK] has a fix.
type Finding struct {
	Check  string       `json:"check"`
	Level  broker.Level `json:"level"`
	Topic  string       `json:"topic,omitempty"`
	Detail string       `json:"detail"`
	Fix    string       `json:"fix,omitempty"`
}

// Exam is what to check. It changes nothing.
type Exam struct {
	Pool   *pgxpool.Pool
	Broker broker.Broker // nil if none was given
	// Program is "relay" or "consumer".
	Program string
	// Group and Topics default to all that the database knows.
	Group  string
	Topics []string
	// Retention is the inbox's, for a group that has yet to record its own. Negative is for ever.
	Retention time.Duration
	// OldTransaction is the age at which a transaction is reported.
	OldTransaction time.Duration

	findings []Finding
	setups   []position.Setup
}

// Run returns the findings of every check that could be made.
func (e Exam) Run(ctx context.Context) []Finding {
	if e.check(ctx, "database", e.connection) {
		if e.check(ctx, "schema", e.schema) {
			e.check(ctx, "privileges", e.privileges)
			e.check(ctx, "triggers", e.triggers)
			e.check(ctx, "sequences", e.sequences)
			e.check(ctx, "messages", e.messages)
		}
		e.check(ctx, "transactions", e.transactions)
	}
	if e.check(ctx, "broker", e.reachBroker) && e.Broker != nil {
		e.check(ctx, "durability", e.durability)
	}
	return e.findings
}

// check runs one check, and reports whether those that rest on it can follow.
func (e *Exam) check(ctx context.Context, name string, run func(context.Context) ([]Finding, error)) (passed bool) {
	ctx, cancel := context.WithTimeout(ctx, pgrun.Stuck)
	defer cancel()
	findings, err := run(ctx)
	if passed = err == nil; !passed {
		findings = append(findings, Finding{Level: broker.Unknown, Detail: err.Error(), Fix: "mend any error above, and run this again"})
	}
	for _, f := range findings {
		f.Check = cmp.Or(f.Check, name)
		e.findings, passed = append(e.findings, f), passed && f.Level != broker.Fault
	}
	return passed
}

func fine(format string, args ...any) []Finding {
	return []Finding{{Level: OK, Detail: fmt.Sprintf(format, args...)}}
}

func fault(detail, fix string) []Finding {
	return []Finding{{Level: broker.Fault, Detail: detail, Fix: fix}}
}

// orFine returns findings, or else one that says that all is well.
func orFine(findings []Finding, format string, args ...any) []Finding {
	if len(findings) == 0 {
		return fine(format, args...)
	}
	return findings
}

const selectServer = `
SELECT current_setting('server_version_num')::integer, split_part(current_setting('server_version'), ' ', 1), current_user::text, current_database()::text,
    current_setting('transaction_read_only')::boolean, current_setting('fsync')::boolean, current_setting('autovacuum')::boolean`

func (e *Exam) connection(ctx context.Context) ([]Finding, error) {
	var number int
	var version, role, database string
	var readOnly, fsync, autovacuum bool
	reaching, cancel := context.WithTimeout(ctx, pgrun.Timeout)
	defer cancel()
	err := e.Pool.QueryRow(reaching, selectServer).Scan(&number, &version, &role, &database, &readOnly, &fsync, &autovacuum)
	switch {
	case pgerr.Unavailable(err):
		return fault(err.Error(), "start PostgreSQL, or correct the host and port in --database"), nil
	case err != nil:
		return fault(err.Error(), "correct the user, password, database name or TLS settings in --database"), nil
	case number < 140000:
		return fault("this is PostgreSQL "+version, "upgrade it to 14 or later"), nil
	case readOnly:
		return fault("the database takes no writes", "point --database at the primary, or turn default_transaction_read_only off"), nil
	}
	findings := fine("PostgreSQL %s, database %s, role %s", version, database, role)
	if !fsync {
		findings = append(findings, Finding{Level: broker.Risk, Detail: "fsync is off, so a crash can undo what has committed", Fix: "set fsync = on"})
	}
	if !autovacuum {
		findings = append(findings, Finding{Level: broker.Risk, Detail: "autovacuum is off, so the tables grow without end", Fix: "set autovacuum = on"})
	}
	return findings, nil
}

func (e *Exam) schema(ctx context.Context) ([]Finding, error) {
	err := db.Check(ctx, e.Pool)
	if db.NeedsMigration(err) {
		return fault(err.Error(), "run `"+e.Program+" migrate`"), nil
	} else if _, ahead := errors.AsType[*db.VersionError](err); ahead {
		return fault(err.Error(), "install the release that migrated it, or a later one"), nil
	} else if pgerr.Code(err) == "42501" {
		var role string
		err = e.Pool.QueryRow(ctx, "SELECT quote_ident(current_user)").Scan(&role)
		return fault("this role may not use the schema onceward", "as its owner: GRANT USAGE ON SCHEMA onceward TO "+role+";"), err
	} else if err != nil {
		return nil, err
	}
	return fine("version %d", db.Version), nil
}
