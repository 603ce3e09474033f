package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/internal/waves"
)

// Publish implements [broker.Publisher], with an idempotent producer that
// waits for all in-sync replicas.
//
// Idempotence alone does not keep order: once the broker has rejected a record,
// the client goes on with later ones of its key. So records go out in waves,
// each answered before the next, and within a wave a key's records share one
// record batch, which Kafka takes or rejects whole.
func (b *Broker) Publish(ctx context.Context, msgs []broker.Message) []error {
	b.mu.Lock()
	defer b.mu.Unlock()

	if b.producer == nil {
		var err error
		if b.producer, err = b.newProducer(); err != nil {
			return slices.Repeat([]error{err}, len(msgs))
		}
	}
	spoiled := false // the client may hold the id of a deleted topic
	s := waves.New(msgs, make([]error, len(msgs)))
	s.Next = func(todo []int) (wave, rest []int) { return b.producer.nextWave(s, todo) }
	s.Flush = func(wave []int) ([]error, error) {
		outcomes, err := b.producer.flush(ctx, msgs, wave)
		if err != nil {
			outcomes = slices.Repeat([]error{err}, len(wave))
		}
		for n, i := range wave {
			if outcomes[n] = classify(outcomes[n]); outcomes[n] == nil {
				b.producer.proven[msgs[i].Topic] = true
			} else if errors.Is(outcomes[n], broker.ErrTopic) && !errors.Is(outcomes[n], kerr.TopicAuthorizationFailed) {
				spoiled = true
			}
		}
		return outcomes, nil
	}
	s.Outage = b.lookUpTopics(ctx, msgs, s.FailTopic)
	s.SendAll()

	if s.Outage != nil || spoiled {
		b.dropProducer()
	}
	return s.Outcomes
}

// nextWave takes the longest start of todo in which records of the same key
// are sure to succeed or fail together. That holds while the whole wave fits in
// one batch, except on a topic that the client has yet to look up: the look-up
// can fail for one record and succeed for the next.
func (p *producer) nextWave(s *waves.Sender, todo []int) (wave, rest []int) {
	keys := make(map[waves.Key]bool, min(len(todo), maxWaveRecords))
	bytes := 0
	for n, i := range todo {
		if !s.Clear(i) {
			continue
		}
		m := &s.Msgs[i]
		size := recordSize(m)
		if size > batchRoom {
			s.Fail(i, fmt.Errorf("%w: it takes %d bytes, over the limit of %d", broker.ErrRefused, size, batchRoom))
			continue
		}
		bytes += size
		key, keyed := waves.KeyOf(m)
		mayPart := bytes > batchRoom || !p.proven[m.Topic]
		if keyed && keys[key] && mayPart || len(wave) == maxWaveRecords {
			return wave, todo[n:]
		}
		keys[key] = true
		wave = append(wave, i)
	}
	return wave, nil
}

// classify gives an error of the client its class in the package broker.
func classify(err error) error {
	code, _ := errors.AsType[*kerr.Error](err)
	switch code {
	case kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.CorruptMessage:
		return fmt.Errorf("%w: %w", broker.ErrRefused, err)
	case kerr.UnknownTopicOrPartition, kerr.UnknownTopicID, kerr.InvalidTopicException, kerr.TopicAuthorizationFailed:
		return fmt.Errorf("%w (check that it exists and that this client may use it): %w", broker.ErrTopic, err)
	case kerr.InvalidTimestamp, kerr.UnsupportedForMessageFormat, kerr.UnsupportedCompressionType, kerr.PolicyViolation:
		return fmt.Errorf("%w (check its settings, and this host's clock): %w", broker.ErrTopic, err)
	}
	return err
}
