package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/onceward/onceward/broker"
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
	p := publication{
		producer:     b.producer,
		msgs:         msgs,
		outcomes:     make([]error, len(msgs)),
		failedKeys:   map[topicKey]int{},
		failedTopics: map[string]error{},
	}
	all := make([]int, len(msgs))
	for i := range all {
		all[i] = i
	}
	p.outage = b.lookUpTopics(ctx, msgs, p.failedTopics)
	p.send(ctx, all)

	if p.outage != nil || p.spoiled {
		b.dropProducer()
	}
	return p.outcomes
}

// publication is the state of one call to Publish. It names messages by their index.
type publication struct {
	producer *producer
	msgs     []broker.Message
	outcomes []error

	failedKeys   map[topicKey]int // the first refused message of each key
	failedTopics map[string]error
	outage       error
	// spoiled means that the client may hold the id of a deleted topic.
	spoiled bool
}

type topicKey struct{ topic, key string }

func (p *publication) send(ctx context.Context, todo []int) {
	for len(todo) > 0 {
		var wave []int
		if wave, todo = p.nextWave(todo); len(wave) == 0 {
			continue
		}
		outcomes, err := p.producer.flush(ctx, p.msgs, wave)
		if err != nil {
			outcomes = slices.Repeat([]error{err}, len(wave))
		}

		// A rejected batch fails its innocent records too, and may only have
		// been too large for the topic. A record is blamed when it fails alone.
		var suspects []int
		for n, i := range wave {
			switch err := classify(outcomes[n]); {
			case err == nil:
				p.producer.proven[p.msgs[i].Topic] = true
			case errors.Is(err, broker.ErrRefused) && len(wave) > 1:
				suspects = append(suspects, i)
			default:
				p.fail(i, err)
			}
		}
		p.send(ctx, suspects[:len(suspects)/2])
		p.send(ctx, suspects[len(suspects)/2:])
	}
}

// nextWave takes the longest start of todo in which records of the same key
// are sure to succeed or fail together. That holds while the whole wave fits in
// one batch, except on a topic that the client has yet to look up: the look-up
// can fail for one record and succeed for the next.
func (p *publication) nextWave(todo []int) (wave, rest []int) {
	keys := make(map[topicKey]bool, min(len(todo), maxWaveRecords))
	bytes := 0
	for n, i := range todo {
		if err := p.obstacle(i); err != nil {
			p.outcomes[i] = err
			continue
		}
		m := &p.msgs[i]
		size := recordSize(m)
		if size > batchRoom {
			p.fail(i, fmt.Errorf("%w: it takes %d bytes, over the limit of %d", broker.ErrRefused, size, batchRoom))
			continue
		}
		bytes += size
		key := topicKey{m.Topic, string(m.Key)}
		mayPart := bytes > batchRoom || !p.producer.proven[m.Topic]
		if m.Key != nil && keys[key] && mayPart || len(wave) == maxWaveRecords {
			return wave, todo[n:]
		}
		keys[key] = true
		wave = append(wave, i)
	}
	return wave, nil
}

// obstacle returns the earlier failure that keeps message i from being sent.
func (p *publication) obstacle(i int) error {
	m := &p.msgs[i]
	if p.outage != nil {
		return p.outage
	}
	if first, ok := p.failedKeys[topicKey{m.Topic, string(m.Key)}]; ok && m.Key != nil && first < i {
		return broker.ErrBlocked
	}
	return p.failedTopics[m.Topic]
}

func (p *publication) fail(i int, err error) {
	p.outcomes[i] = err
	switch m := &p.msgs[i]; {
	case errors.Is(err, broker.ErrTopic):
		p.failedTopics[m.Topic] = err
		p.spoiled = p.spoiled || !errors.Is(err, kerr.TopicAuthorizationFailed)
	case !errors.Is(err, broker.ErrRefused):
		p.outage = err
	case m.Key != nil:
		p.failedKeys[topicKey{m.Topic, string(m.Key)}] = i
	}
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
