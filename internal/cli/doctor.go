package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/doctor"
	"github.com/onceward/onceward/internal/shown"
)

type relayDoctor struct {
	databaseFlag
	optionalBrokerFlag
	Topic          topicsFlag `help:"Topics to ask the broker about. By default, those that the database knows." placeholder:"NAME..."`
	OldTransaction delayFlag  `help:"Report transactions that have been open for this long." default:"5m"`
	Strict         bool       `help:"Exit with 3 for a warning too."`
}

func (c *relayDoctor) Run(ctx context.Context, env *environment) error {
	return c.examine(ctx, env, doctor.Exam{})
}

type consumerDoctor struct {
	relayDoctor
	optionalGroupFlag
	Retention retentionFlag `help:"What consumer run is to be given, for a group that has not run yet." default:"14d"`
}

func (c *consumerDoctor) Run(ctx context.Context, env *environment) error {
	return c.examine(ctx, env, doctor.Exam{Group: c.group(), Retention: time.Duration(c.Retention)})
}

func (c *relayDoctor) examine(ctx context.Context, env *environment, exam doctor.Exam) (err error) {
	exam.Program, exam.Topics, exam.OldTransaction = env.program, c.Topic, time.Duration(c.OldTransaction)
	if exam.Broker, err = c.open(env); err != nil {
		return err
	} else if exam.Broker != nil {
		defer exam.Broker.Close()
	}
	if exam.Pool, err = openDatabase(ctx, env.program, "--database", c.Database, 1); err != nil {
		return err
	}
	defer closeDatabase(exam.Pool)

	findings := exam.Run(ctx)
	if err := ctx.Err(); err != nil {
		return err
	}
	counts := map[broker.Level]int{}
	for _, f := range findings {
		counts[f.Level]++
		detail := f.Detail
		if f.Topic != "" {
			detail = "topic " + f.Topic + ": " + detail
		}
		text := fmt.Sprintf("%-7s  %-12s  %s", f.Level, f.Check, shown.Line(detail))
		if f.Fix != "" {
			text += fmt.Sprintf("\n%21s  %s", "fix:", shown.Line(f.Fix))
		}
		if err := report(env, f, text); err != nil {
			return err
		}
	}
	if counts[broker.Fault] > 0 || c.Strict && counts[broker.Risk] > 0 {
		return findingError{fmt.Errorf("found %s and %s", shown.Count(counts[broker.Fault], "error"), shown.Count(counts[broker.Risk], "warning"))}
	}
	return nil
}
