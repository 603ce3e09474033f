package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/onceward/onceward/tests/chaos/checker"
)

// side is a program and its database.
type side struct {
	program, database string
	// scope holds the flags that say whose parked messages are meant.
	scope []string
}

var (
	relaySide    = side{program: "relay", database: producerDB}
	consumerSide = side{program: "consumer", database: consumerDB, scope: []string{"--group", group}}
)

// operate runs a command as an operator would, and returns its standard output.
func (s *system) operate(ctx context.Context, on side, command string, flags ...string) ([]byte, error) {
	cmd := s.command(ctx, on, append([]string{command, "--database", s.postgres.url(on.database, s.direct)}, flags...)...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w: %s", on.program, command, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return output, nil
}

// parked returns the relay's parked messages and then the consumer's.
func (s *system) parked(ctx context.Context) ([]checker.Parked, error) {
	var all []checker.Parked
	for _, on := range []side{relaySide, consumerSide} {
		output, err := s.operate(ctx, on, "parked", slices.Concat(on.scope, []string{"--json"})...)
		if err != nil {
			return nil, err
		}
		for line := range bytes.Lines(output) {
			var p checker.Parked
			if err := json.Unmarshal(line, &p); err != nil {
				return nil, fmt.Errorf("%s parked printed %q: %w", on.program, line, err)
			}
			all = append(all, p)
		}
	}
	return all, nil
}

// repair mends the poison and the oversize message, and retries them.
func (s *system) repair(ctx context.Context) error {
	if _, err := s.consumer.Exec(ctx, "INSERT INTO repair DEFAULT VALUES"); err != nil {
		return err
	}
	if err := s.broker.raiseLimit(ctx); err != nil {
		return fmt.Errorf("raise the topic's limit: %w", err)
	}
	for _, on := range []side{consumerSide, relaySide} {
		if _, err := s.operate(ctx, on, "retry", slices.Concat(on.scope, []string{"--all"})...); err != nil {
			return err
		}
	}
	return nil
}
