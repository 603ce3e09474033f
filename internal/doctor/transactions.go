package doctor

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/shown"
)

// Only a transaction with an id or a snapshot keeps dead rows. A role sees that of every
// session, but when it began only of its own, unless it has pg_read_all_stats.
const selectTransactions = `
SELECT pid, '', usename::text, coalesce(application_name, ''), coalesce(state, ''), extract(epoch FROM clock_timestamp() - xact_start)::float8,
    greatest(age(backend_xid), age(backend_xmin))
FROM pg_stat_activity
WHERE datname = current_database() AND usename IS NOT NULL AND pid <> pg_backend_pid() AND (backend_xid IS NOT NULL OR backend_xmin IS NOT NULL)
UNION ALL
SELECT NULL, quote_literal(gid), owner::text, '', '', extract(epoch FROM clock_timestamp() - prepared)::float8, age(transaction)
FROM pg_prepared_xacts WHERE database = current_database()
ORDER BY 6 DESC NULLS LAST, 7 DESC`

type transaction struct {
	PID                                *int
	Prepared, Role, Application, State string
	Age                                *shown.Seconds // nil if it is hidden
	Later                              int            // how many have begun since
}

// manyLater is how many later transactions show that one of hidden age is doing harm.
const manyLater = 100_000

const harm = "; while it lasts, vacuum cannot free the rows of finished messages"

func (e *Exam) transactions(ctx context.Context) (findings []Finding, err error) {
	rows, _ := e.Pool.Query(ctx, selectTransactions) // CollectRows reports the error
	open, err := pgx.CollectRows(rows, pgx.RowToStructByPos[transaction])
	if err != nil {
		return nil, err
	}
	var hidden []string
	for _, t := range open {
		f := Finding{Level: broker.Risk}
		switch {
		case t.Age == nil && t.Later < manyLater:
			hidden = append(hidden, fmt.Sprintf("pid %d (%s)", *t.PID, t.Role))
			continue
		case t.Age != nil && float64(*t.Age) < e.OldTransaction.Seconds():
			continue
		case t.PID == nil:
			f.Detail = fmt.Sprintf("the transaction %s of %s has been prepared for %s", t.Prepared, t.Role, t.Age)
			f.Fix = "have its transaction manager finish it, or as a last resort: ROLLBACK PREPARED " + t.Prepared + ";"
		default:
			lasted := fmt.Sprintf("while %d others began", t.Later)
			if t.Age != nil {
				lasted = fmt.Sprintf("for %s, and is %s", t.Age, t.State)
			}
			f.Detail = fmt.Sprintf("pid %d (role %s, application %q) has had a transaction open %s", *t.PID, t.Role, t.Application, lasted)
			f.Fix = fmt.Sprintf("let it finish, or end it: SELECT pg_terminate_backend(%d);", *t.PID)
		}
		f.Detail += harm
		findings = append(findings, f)
	}
	if len(hidden) > 0 {
		findings = append(findings, Finding{
			Level: broker.Unknown, Detail: "this role cannot see how old the transactions of other roles are; first among them " + strings.Join(hidden[:min(len(hidden), 5)], ", "),
			Fix: "run this as a role that has pg_read_all_stats",
		})
	}
	return orFine(findings, "none is older than %s", shown.Age(e.OldTransaction)), nil
}
