package redisstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/onceward/onceward/broker"
)

// partition names one incarnation of the stream, by a key that is lost when
// Redis loses everything. Its clock may then be behind a group's position.
func (g group) partition(ctx context.Context) (string, error) {
	key := g.incarnationKey()
	name, err := g.client.Get(ctx, key).Result()
	if errors.Is(err, redis.Nil) {
		if err = g.client.SetNX(ctx, key, uuid.NewString(), 0).Err(); err == nil {
			name, err = g.client.Get(ctx, key).Result()
		}
	}
	return g.partitionOf(name), err
}

func (g group) incarnationKey() string { return "onceward:incarnation:" + g.topic }

func (g group) partitionOf(incarnation string) string { return g.topic + "/" + incarnation }

// administer calls f with what there is to know of a group.
func (b *Broker) administer(ctx context.Context, name, topic string, f func(g group, s state, partition string) error) error {
	err := b.server.With(ctx, func(client *redis.Client) error {
		if err := checkVersion(ctx, client); err != nil {
			return err
		}
		g := group{client, topic, name}
		s, err := g.inspect(ctx, nil)
		if err != nil {
			return err
		}
		partition, err := g.partition(ctx)
		if err != nil {
			return err
		}
		return f(g, s, partition)
	})
	if err != nil && !errors.Is(err, broker.ErrGroupActive) {
		return fmt.Errorf("the stream %s: %w", topic, err)
	}
	return err
}

// checkVersion refuses a server that does not count a stream's entries, without which no gap could be noticed.
func checkVersion(ctx context.Context, client *redis.Client) error {
	hello, err := client.Do(ctx, "HELLO", 2).Slice()
	if err != nil {
		return fmt.Errorf("ask for the server's version, which must be 7.0 or later: %w", err)
	}
	var major int
	if _, err := fmt.Sscanf(fmt.Sprint(hello[slices.Index(hello, "version")+1]), "%d.", &major); err == nil && major < 7 {
		return fmt.Errorf("%w: reading a stream takes Redis 7.0 or later", broker.ErrUnsupported)
	}
	return nil
}

// Locate implements [broker.Log]. A position is just after an entry that exists, so that its removal can be noticed.
func (b *Broker) Locate(ctx context.Context, topic string, at time.Time) (position broker.Position, err error) {
	err = b.administer(ctx, holder, topic, func(g group, _ state, partition string) error {
		position = broker.Position{partition: 0}
		end := "+"
		if !at.IsZero() && at.UnixMilli() <= 0 {
			return nil
		} else if !at.IsZero() {
			end = strconv.FormatInt(at.UnixMilli()-1, 10)
		}
		before, err := g.client.XRevRangeN(ctx, topic, end, "-", 1).Result()
		if err != nil || len(before) == 0 {
			return err
		}
		if position[partition] = parseID(before[0].ID).offset() + 1; position[partition] > beyond {
			return fmt.Errorf("%w: the id %s is too high to start from", broker.ErrUnsupported, before[0].ID)
		}
		return nil
	})
	return position, err
}

// Acknowledged implements [broker.Log]. Another program's pending entries are read first, though they lie before its position.
func (b *Broker) Acknowledged(ctx context.Context, name, topic string) (foreign broker.Position, own bool, err error) {
	err = b.administer(ctx, name, topic, func(_ group, s state, partition string) error {
		own = s.hasHolder()
		if s.exists && !own {
			foreign = broker.Position{partition: s.last.offset() + 1}
		}
		return nil
	})
	return foreign, own, err
}

// Seek implements [broker.Log]. It makes the group anew, which forgets its pending entries.
func (b *Broker) Seek(ctx context.Context, name, topic string, to broker.Position) error {
	return b.administer(ctx, name, topic, func(g group, s state, partition string) error {
		if slices.ContainsFunc(s.consumers, isLive) {
			return broker.ErrGroupActive
		}
		if s.exists {
			if err := g.client.XGroupDestroy(ctx, topic, name).Err(); err != nil {
				return err
			}
		}
		return g.place(ctx, state{stream: s.stream}, idBefore(to[partition]))
	})
}

// lacks reports whether the stream has no place for a saved position.
func (s state) lacks(saved int64) bool {
	from := idBefore(saved)
	return saved > 0 && (saved > beyond || parseID(s.stream.LastGeneratedID).before(from) || s.trimmedPast(from))
}

// rewinds reports whether the group, which exists, has to go back to a saved position.
func (s state) rewinds(saved int64) bool {
	return saved <= beyond && idBefore(saved).before(s.last) && !s.trimmedPast(s.last)
}

// create makes a group that is new, or that Redis has lost, at its saved position.
func (m *member) create(ctx context.Context, s state, reincarnated bool) error {
	from := idBefore(m.saved)
	if reincarnated || s.lacks(m.saved) {
		m.log.Warn("Redis has lost the stream or the group's place in it; anything that the group had not read is gone, and can be republished")
		m.onGap()
		from = entryID{}
	}
	return m.place(ctx, s, from)
}

// resume puts the group at the earlier of where it is and its saved position, and returns the id after which it goes on.
func (m *member) resume(ctx context.Context, s state) (entryID, error) {
	from := idBefore(m.saved)
	if !s.rewinds(m.saved) {
		return s.last, m.touch(ctx, holder)
	}
	if m.saved > 0 && s.trimmedPast(from) {
		if s.removed() > 0 && parseID(s.stream.FirstEntry.ID).offset() > m.saved {
			m.log.Warn("the stream is trimmed past the position in the database; if that was restored from a backup, republish what came since")
			m.onGap()
		}
		from = entryID{}
	}
	return from, m.place(ctx, s, from)
}
