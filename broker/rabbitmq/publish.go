package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/internal/feed"
	"github.com/onceward/onceward/broker/internal/waves"
)

const (
	maxWave     = 5000
	waveTimeout = 30 * time.Second
)

var (
	errNoAnswer = errors.New("RabbitMQ confirmed nothing for " + waveTimeout.String())
	errUnrouted = fmt.Errorf("%w: no queue is bound to it yet; start a consumer, which declares its queue", broker.ErrTopic)
	errRejected = fmt.Errorf("%w: a queue that is bound to it rejected a message; it may be full", broker.ErrTopic)
)

// Publish implements [broker.Publisher]. Messages are persistent and mandatory, and count once they are confirmed.
//
// RabbitMQ can reject or return one message and take the next, as when a full queue
// gets room or a queue is bound. So a key has only one message on its way at a time.
func (b *Broker) Publish(ctx context.Context, msgs []broker.Message) []error {
	b.mu.Lock()
	defer b.mu.Unlock()

	p, err := b.readyProducer(ctx)
	if err != nil {
		return slices.Repeat([]error{err}, len(msgs))
	}
	s := waves.New(msgs, make([]error, len(msgs)))
	s.Next = func(todo []int) (wave, rest []int) { return p.nextWave(s, todo) }
	s.Flush = func(wave []int) ([]error, error) {
		picked := make([]broker.Message, len(wave)) // a copy, since send may outlast this call
		for n, i := range wave {
			picked[n] = msgs[i]
		}
		return p.flush(ctx, picked)
	}
	s.SendAll()
	if p.spent = s.Outage != nil; p.spent && p.alarmError() == nil {
		b.dropProducer()
	}
	return s.Outcomes
}

// producer is a connection for publishing.
type producer struct {
	*connection
	exchange string
	proven   bool // it has had an answer
	spent    bool // a wave was given up on, so it only waits for an alarm to end

	alarm   atomic.Pointer[amqp.Blocking]
	alarmed feed.Signal

	// These belong to send.
	channel *amqp.Channel
	closed  chan *amqp.Error
	returns chan amqp.Return
}

// readyProducer sends nothing during an alarm. The server reads nothing then, so
// each further try would only leave it one more connection with one more copy.
func (b *Broker) readyProducer(ctx context.Context) (*producer, error) {
	if p := b.producer; p != nil {
		if err := p.alarmError(); err != nil {
			return nil, err
		} else if !p.spent && !p.IsClosed() {
			return p, nil
		}
		b.dropProducer()
	}
	c, err := b.dial(ctx)
	if err != nil {
		return nil, err
	}
	p := &producer{connection: c, exchange: b.exchange, alarmed: feed.NewSignal()}
	notices := c.NotifyBlocked(make(chan amqp.Blocking, 1))
	go func() {
		for notice := range notices {
			p.alarm.Store(&notice)
			p.alarmed.Raise()
		}
	}()
	b.producer = p
	return p, nil
}

func (p *producer) alarmError() error {
	if alarm := p.alarm.Load(); alarm != nil && alarm.Active && !p.IsClosed() {
		return fmt.Errorf("RabbitMQ has an alarm, and takes no messages: %s", alarm.Reason)
	}
	return nil
}

func (b *Broker) dropProducer() {
	if p := b.producer; p != nil && p.spent {
		p.abort()
	} else if p != nil {
		p.close()
	}
	b.producer = nil
}

// nextWave takes the first message of each key. A new connection starts with only one, which is enough to learn of an alarm.
func (p *producer) nextWave(s *waves.Sender, todo []int) (wave, rest []int) {
	keys := map[waves.Key]bool{}
	for n, i := range todo {
		if len(wave) == maxWave || len(wave) == 1 && !p.proven {
			return wave, append(rest, todo[n:]...)
		}
		if key, keyed := waves.KeyOf(&s.Msgs[i]); keyed && keys[key] {
			rest = append(rest, i)
		} else if s.Clear(i) {
			wave, keys[key] = append(wave, i), keyed || keys[key]
		}
	}
	return wave, rest
}

// flush is send, but does not wait for a server that has stopped reading.
func (p *producer) flush(ctx context.Context, wave []broker.Message) ([]error, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, waveTimeout, errNoAnswer)
	defer cancel()
	var outcomes []error
	done := make(chan error, 1)
	go func() {
		var err error
		outcomes, err = p.send(wave)
		done <- err
	}()
	for {
		select {
		case err := <-done:
			p.proven = err == nil
			return outcomes, err
		case <-p.alarmed:
			if err := p.alarmError(); err != nil {
				return nil, err
			}
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (p *producer) send(wave []broker.Message) ([]error, error) {
	if err := p.openChannel(); err != nil {
		return nil, err
	}
	outcomes, confirmations := make([]error, len(wave)), make([]*amqp.DeferredConfirmation, len(wave))
	now, broken := time.Now(), false
	for n := range wave {
		m := &wave[n]
		publishing, err := encode(m, now, p.Config.FrameSize)
		if len(m.Topic) > maxName {
			err = errLongTopic
		}
		if outcomes[n] = err; err == nil && !broken {
			confirmations[n], err = p.channel.PublishWithDeferredConfirm(p.exchange, m.Topic, true, false, publishing)
			broken = err != nil // the channel is closing, and will say why
		}
	}
	for n, confirmation := range confirmations {
		if outcomes[n] == nil && (confirmation == nil || !confirmation.Wait()) {
			outcomes[n] = errRejected
		}
	}

	// A message that reaches no queue is confirmed too, after it has been returned.
	unrouted := map[string]bool{}
	for range len(p.returns) {
		unrouted[(<-p.returns).RoutingKey] = true
	}
	var closing error
	if broken || p.channel.IsClosed() {
		closing = explainClosing(<-p.closed, len(wave) == 1)
	}
	for n := range wave {
		if closing != nil && errors.Is(outcomes[n], errRejected) {
			outcomes[n] = closing
		} else if outcomes[n] == nil && unrouted[wave[n].Topic] {
			outcomes[n] = errUnrouted
		}
	}
	return outcomes, nil
}

// explainClosing gives the outcome of the messages that a closed channel has left unconfirmed.
func explainClosing(reason *amqp.Error, alone bool) error {
	switch {
	case reason == nil:
		return amqp.ErrClosed
	case reason.Code == amqp.AccessRefused && alone:
		return fmt.Errorf("%w: %w", broker.ErrTopic, reason)
	case reason.Code == amqp.AccessRefused || reason.Code == amqp.PreconditionFailed:
		return fmt.Errorf("%w: %w", broker.ErrRefused, reason)
	}
	return fmt.Errorf("RabbitMQ closed the channel: %w", reason)
}

func (p *producer) openChannel() (err error) {
	if p.channel != nil && !p.channel.IsClosed() {
		return nil
	}
	if err := p.declareExchange(p.exchange); err != nil {
		return err
	}
	if p.channel, err = p.Channel(); err != nil {
		return fmt.Errorf("open a channel: %w", err)
	}
	p.closed = p.channel.NotifyClose(make(chan *amqp.Error, 1))
	// The client drops a return that finds no room.
	p.returns = p.channel.NotifyReturn(make(chan amqp.Return, maxWave))
	return p.channel.Confirm(false)
}
