package doctor

import (
	"context"
	"fmt"
	"time"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/internal/reach"
	"github.com/onceward/onceward/internal/shown"
)

func (e *Exam) reachBroker(ctx context.Context) ([]Finding, error) {
	if e.Broker == nil {
		return []Finding{{Level: broker.Unknown, Detail: "it was not checked", Fix: "give --broker"}}, nil
	}
	if err := reach.Ping(ctx, e.Broker); err != nil {
		return fault(err.Error(), "start the broker, or correct the address, credentials or TLS options in --broker"), nil
	}
	return fine("it answers"), nil
}

func (e *Exam) durability(ctx context.Context) (findings []Finding, err error) {
	inspector, ok := e.Broker.(broker.Inspector)
	if !ok {
		return nil, broker.ErrUnsupported
	}
	inspection, err := inspector.Inspect(ctx, e.Topics)
	if err != nil {
		return nil, err
	}
	for _, c := range inspection.Concerns {
		findings = append(findings, Finding{Level: c.Level, Topic: c.Topic, Detail: c.Problem, Fix: c.Remedy})
	}
	findings = orFine(findings, "the broker is set to keep what it has acknowledged")
	if e.Program == "consumer" && len(inspection.Topics) > 0 {
		for _, f := range orFine(e.retention(inspection), "the inbox keeps ids for as long as the broker keeps messages") {
			f.Check = "retention"
			findings = append(findings, f)
		}
	}
	return findings, nil
}

// retention looks for topics that the broker can replay after their ids are pruned.
func (e *Exam) retention(inspection broker.Inspection) (findings []Finding) {
	for _, topic := range e.Topics {
		messages := inspection.Topics[topic].Retention
		compare := func(who string, ids time.Duration) {
			if ids < 0 || messages >= 0 && messages <= ids {
				return
			}
			kept, flag := "ever", "forever"
			if messages > 0 {
				const day = 24 * time.Hour
				kept, flag = shown.Age(messages), fmt.Sprintf("%dd", 2*((messages+day-1)/day))
			}
			findings = append(findings, Finding{
				Level: broker.Risk, Topic: topic,
				Detail: fmt.Sprintf("the broker keeps messages for %s, and %s keeps their ids for %s, so an old one that comes late is a dead letter", kept, who, shown.Age(ids)),
				Fix:    "run the consumer with --retention " + flag + ", or shorten the broker's retention",
			})
		}
		recorded := false
		for _, setup := range e.setups {
			if setup.Topic != topic {
				continue
			} else if recorded = true; setup.Retention != nil {
				compare(fmt.Sprintf("the group %q", setup.Group), *setup.Retention)
			}
		}
		if !recorded {
			compare("the inbox", e.Retention)
		}
	}
	return findings
}
