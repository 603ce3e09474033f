package brokertest

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onceward/onceward/broker"
)

func bytesArriveIntact(f fixture) {
	g := f.newGroup()
	g.join(false)
	var allBytes []byte
	for b := range 256 {
		allBytes = append(allBytes, byte(b))
	}
	large := make([]byte, 900_000)
	_, _ = rand.Read(large)
	text := func(s string) []byte { return []byte(s) }
	msgs := []broker.Message{
		{Key: text("k"), Payload: text("{\"a\" : 1,\n \"a\": 2}")},
		{Key: allBytes, Payload: allBytes},
		{Key: []byte{}, Payload: []byte{}},
		{Key: text("a tombstone")},
		{Payload: text("null")},
		{Key: text("é &=%+"), Payload: large},
		{Payload: text("onceward=1&key=x\n"), Headers: broker.Headers{
			{Name: "plain", Value: text("é &=%+")}, {Name: "binary", Value: allBytes}, {Name: "empty", Value: []byte{}}, {Name: "absent"},
			{Name: "twice", Value: text("1")}, {Name: "twice", Value: text("2")}, {Name: "", Value: text("no name")},
			{Name: string(bytes.Repeat(text("long"), 100)), Value: text("v")}, {Name: "a\x01b\x02", Value: text("v")},
		}},
		{Payload: text("names that mean something to a broker or an adapter")},
	}
	for _, name := range []string{
		broker.HeaderTag, "CC", "BCC", "x-delivery-count", "x-death", "DELAY", "TAGS", "KEYS", "TRAN_MSG", "TIMER_DELAY_SEC", "UNIQ_KEY", "__SHARDINGKEY",
		"key", "payload", "onceward", "onceward-key", "onceward-tombstone", "onceward-fields", "onceward-body",
	} {
		last := &msgs[len(msgs)-1]
		last.Headers = append(last.Headers, broker.Header{Name: name, Value: text("18")})
	}
	for i := range msgs {
		msgs[i].Topic, msgs[i].ID = f.topic, fmt.Sprint("id-", i)
		msgs[i].Headers = append(msgs[i].Headers, broker.Header{Name: broker.HeaderID, Value: text(msgs[i].ID)})
	}
	began := time.Now()
	f.publish(msgs)

	f.await("all have arrived", func() bool { return len(g.deliveries()) >= len(msgs) })
	arrived := map[string]broker.Delivery{}
	for _, d := range g.deliveries() {
		arrived[string(d.Headers.Get(broker.HeaderID))] = d
	}
	for _, sent := range msgs {
		got := arrived[sent.ID]
		require.Equal(f.t, sent.Topic, got.Topic, sent.ID)
		require.Equal(f.t, sent.Key, got.Key, sent.ID)
		require.True(f.t, bytes.Equal(sent.Payload, got.Payload) && (sent.Payload == nil) == (got.Payload == nil), "the payload of %s", sent.ID)
		require.ElementsMatch(f.t, sent.Headers, got.Headers, sent.ID)
		require.Equal(f.t, sent.Headers.Get("twice"), got.Headers.Get("twice"))
		require.WithinRange(f.t, got.Time, began.Add(-time.Minute), time.Now().Add(time.Minute))
	}
}

func keysKeepTheirOrder(f fixture) {
	g := f.newGroup()
	m := g.join(false)
	f.publish(f.numbered(1, 6000, 500))
	f.publish(f.numbered(6001, 6200, 1))
	f.publisher = f.open() // another relay must choose the same partitions
	f.publish(f.numbered(6201, 7000, 500))
	g.awaitInOrder(1, 7000)
	require.Len(f.t, m.numbers(), 7000)
}

func withNoGroup(f fixture) {
	heard := f
	heard.topic = f.newTopic()
	other := heard.newGroup()
	other.join(false)
	failed, outcomes := f.attempt(patience, append(f.numbered(1, 6, 2), heard.numbered(1, 6, 2)...))
	other.awaitInOrder(1, 6)
	if f.NeedsGroup {
		require.Equal(f.t, f.numbered(1, 6, 2), failed)
	} else {
		require.Empty(f.t, outcomes)
	}
	for _, err := range outcomes {
		require.ErrorIs(f.t, err, broker.ErrTopic)
	}
	g := f.newGroup()
	g.join(false)
	f.publish(failed)
	g.awaitInOrder(1, 6)
}

func aRefusedMessageHoldsOnlyItsKey(f fixture) {
	g := f.newGroup()
	m := g.join(false)
	msgs := f.numbered(1, 8, 2)
	msgs[2].Headers = broker.Headers{{Name: "large", Value: bytes.Repeat([]byte("x"), max(f.MaxHeader, 200_000))}}
	if f.MaxHeader == 0 {
		f.publish(msgs)
		g.awaitInOrder(1, 8)
		return
	}
	msgs[2].Headers[0].Value = msgs[2].Headers[0].Value[:f.MaxHeader]
	for i, err := range f.publisher.Publish(f.t.Context(), msgs) {
		require.ErrorIs(f.t, err, map[int]error{3: broker.ErrRefused, 5: broker.ErrBlocked, 7: broker.ErrBlocked}[i+1], "message %d", i+1)
	}
	f.publish(f.numbered(9, 10, 2)) // the last of each key, after which nothing can still be on its way
	f.await("those have arrived", func() bool { return g.has(9, 10) })
	require.ElementsMatch(f.t, []int{1, 2, 4, 6, 8, 9, 10}, m.numbers())
}
