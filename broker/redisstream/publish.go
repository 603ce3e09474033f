package redisstream

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/onceward/onceward/broker"
	"github.com/onceward/onceward/broker/internal/redisconn"
)

const (
	trimInterval = time.Second
	// trimmedKey is the set of the streams that relays trim. One that starts when Redis is full has seen none of them.
	trimmedKey = "onceward:trimmed"
)

// Publish implements [broker.Publisher]. It also trims the streams that it adds to.
func (b *Broker) Publish(ctx context.Context, msgs []broker.Message) []error {
	return b.producer.Publish(ctx, msgs)
}

func (b *Broker) send(ctx context.Context, conn *redis.Conn, msgs []*broker.Message) error {
	if b.replicasShort { // or each try would add the messages once more
		if err := b.awaitReplicas(ctx, conn); err != nil {
			return err
		}
	}
	err := redisconn.Transact(ctx, conn, func(pipe redis.Pipeliner) {
		for _, m := range msgs {
			pipe.Do(ctx, addCommand(m)...)
		}
	})
	if err == nil && b.replicas > 0 {
		err = b.awaitReplicas(ctx, conn)
	}

	switch topic := msgs[0].Topic; {
	case b.retention < 0:
	case redis.HasErrorPrefix(err, "OOM"):
		b.log.Warn("Redis is out of memory; trimming all that every group has finished, however recent")
		for _, topic := range append(conn.SMembers(ctx, trimmedKey).Val(), topic) {
			b.trim(ctx, conn, topic, 0)
		}
	case err == nil && time.Since(b.trimmedAt[topic]) >= trimInterval:
		b.trimmedAt[topic] = time.Now()
		conn.SAdd(ctx, trimmedKey, topic) // a failure costs only room when Redis is full
		b.trim(ctx, conn, topic, b.retention)
	}
	return err
}

// awaitReplicas needs the connection that wrote. Running out of time is no error to WAIT.
func (b *Broker) awaitReplicas(ctx context.Context, conn *redis.Conn) error {
	got, err := conn.Wait(ctx, b.replicas, redisconn.Timeout/2).Result()
	if b.replicasShort = err != nil || int(got) < b.replicas; b.replicasShort && err == nil {
		return fmt.Errorf("%d of the %d replicas that the URL asks for are up to date", got, b.replicas)
	}
	return err
}

// trim removes entries older than age that every group has finished. MAXLEN
// would take unread and pending ones too. A stream with no group stays whole.
func (b *Broker) trim(ctx context.Context, conn *redis.Conn, topic string, age time.Duration) {
	keep, err := firstToKeep(ctx, conn, topic, age)
	if err == nil && keep != (entryID{}) {
		err = conn.XTrimMinID(ctx, topic, keep.String()).Err()
	}
	if err != nil && !isMissing(err) && ctx.Err() == nil {
		b.log.Warn("could not trim the stream", "topic", topic, "error", err)
		b.trimmedAt[topic] = time.Now().Add(time.Minute) // so that a missing permission does not flood the log
	}
}

// firstToKeep is no later than any group's last delivered entry, by which a reader tells that it has missed nothing.
func firstToKeep(ctx context.Context, conn *redis.Conn, topic string, age time.Duration) (entryID, error) {
	groups, err := conn.XInfoGroups(ctx, topic).Result()
	if err != nil || len(groups) == 0 {
		return entryID{}, err
	}
	now, err := conn.Time(ctx).Result()
	if err != nil {
		return entryID{}, err
	}
	keep := entryID{ms: uint64(max(now.Add(-age).UnixMilli(), 0))}
	for _, group := range groups {
		pending, err := conn.XPending(ctx, topic, group.Name).Result()
		if err != nil {
			return entryID{}, err
		}
		if last := parseID(group.LastDeliveredID); last.before(keep) {
			keep = last
		}
		if oldest := parseID(pending.Lower); pending.Count > 0 && oldest.before(keep) {
			keep = oldest
		}
	}
	return keep, nil
}
