// Chaos sends bank transfers through the real relay and consumer while it
// breaks them, their servers and the network between, and then has package
// checker judge what happened. "make chaos" runs it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/onceward/onceward/tests/chaos/checker"
)

type config struct {
	bin, broker      string
	messages, faults int
	seed             uint64
	keep             bool
}

func main() {
	var c config
	flag.StringVar(&c.bin, "bin", "bin", "the directory that holds relay and consumer")
	flag.StringVar(&c.broker, "broker", "kafka", "kafka, rabbitmq, redis or rocketmq")
	flag.IntVar(&c.messages, "messages", 20_000, "how many messages to commit, at least")
	flag.IntVar(&c.faults, "faults", len(kinds), "how many faults to inject; the default is one of each kind")
	flag.Uint64Var(&c.seed, "seed", rand.Uint64N(1_000_000), "decides the schedule of faults")
	flag.BoolVar(&c.keep, "keep", false, "keep the logs and the history of a run that passes")
	flag.Parse()
	if clusters[c.broker] == nil || c.messages < 1 || c.faults < 0 || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}

	// A closed stdout must not end the run before it has cleaned up. Nor may SIGPIPE
	// interrupt it, since a write to a cut connection raises that too.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, c)
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, c config) (err error) {
	j, err := newJournal()
	if err != nil {
		return err
	}
	defer func() {
		if err == nil && !c.keep {
			err = os.RemoveAll(j.dir)
		} else {
			fmt.Println("The logs and any history are in", j.dir)
		}
	}()
	j.say("make chaos BROKER=%s MESSAGES=%d FAULTS=%d SEED=%d", c.broker, c.messages, c.faults, c.seed)

	s, err := startSystem(ctx, c, j)
	if err != nil {
		return err
	}
	defer s.close()
	t := newTrial(s, c)
	history, err := t.run(ctx)
	if err != nil {
		return err
	}

	report, findings := checker.Check(history), j.allFindings()
	fmt.Printf("\n%s\n%s\n", t.conductor.summary(), report)
	for _, finding := range findings {
		fmt.Println("FINDING:", finding)
	}
	fmt.Printf("Seed %d took %s.\n", c.seed, time.Since(j.began).Round(time.Second))
	if len(report.Broken())+len(findings) > 0 {
		err = errors.New("the run failed")
	}
	if err != nil || c.keep {
		err = errors.Join(err, j.saveHistory(history))
	}
	return err
}
