package doctor

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/pgrun"
	"github.com/onceward/onceward/internal/position"
	"github.com/onceward/onceward/internal/shown"
	"github.com/onceward/onceward/internal/status"
)

// messages looks for what is stuck. It also learns the topics to ask the broker about.
func (e *Exam) messages(ctx context.Context) (findings []Finding, err error) {
	look := e.groups
	if e.Program == "relay" {
		look = e.outbox
	}
	findings, topics, err := look(ctx)
	if err != nil {
		return nil, err
	}
	if len(e.Topics) == 0 {
		e.Topics = slices.Compact(slices.Sorted(slices.Values(topics)))
	}
	return orFine(findings, "none is stuck"), nil
}

func (e *Exam) outbox(ctx context.Context) (findings []Finding, topics []string, err error) {
	outbox, err := status.OfOutbox(ctx, e.Pool)
	if err != nil {
		return nil, nil, err
	}
	var backlog, stranded int64
	if err := pgrun.Look(ctx, e.Pool, func(tx pgx.Tx) (err error) { stranded, err = status.Stranded(ctx, tx); return err }); err != nil {
		return nil, nil, err
	} else if stranded > 0 {
		findings = fault("the outbox has "+shown.Count(stranded, "message")+" that will never be published, inserted while a trigger was disabled",
			"as the schema's owner: "+status.QueueStranded)
	}
	for _, t := range outbox.Topics {
		backlog, topics = backlog+t.Backlog, append(topics, t.Topic)
		findings = append(findings, parked(t.Topic, t.Parking, "relay parked")...)
	}
	if backlog > 0 && !outbox.Relay.Active {
		findings = append(findings, Finding{
			Level: broker.Risk, Detail: "no relay is at work on a backlog of " + shown.Count(backlog, "message"),
			Fix: "start `relay run`; if one is running, its log says what it is waiting for",
		})
	}
	return findings, topics, nil
}

func (e *Exam) groups(ctx context.Context) (findings []Finding, topics []string, err error) {
	err = pgrun.Look(ctx, e.Pool, func(tx pgx.Tx) (err error) { e.setups, err = position.Setups(ctx, tx, e.Group); return err })
	if err != nil {
		return nil, nil, err
	}
	if e.Group != "" && len(e.setups) == 0 {
		findings = append(findings, Finding{
			Level: broker.Risk, Detail: fmt.Sprintf("the group %q has never run on this database", e.Group),
			Fix: "unless it is new, correct --group: a new group applies every message again",
		})
	}
	groups, err := status.OfGroups(ctx, e.Pool, e.Group)
	for _, g := range groups {
		for _, t := range g.Topics {
			topics = append(topics, t.Topic)
			findings = append(findings, parked(t.Topic, t.Parking, "consumer parked --group="+shown.Argument(g.Group))...)
		}
	}
	return findings, topics, err
}

func parked(topic string, p status.Parking, command string) []Finding {
	if p.Parked == 0 {
		return nil
	}
	return []Finding{{
		Level: broker.Risk, Topic: topic, Detail: fmt.Sprintf("%d parked for up to %s, of which %d dead", p.Parked, p.OldestParked, p.Dead),
		Fix: "see why with `" + command + " --by-error`",
	}}
}
