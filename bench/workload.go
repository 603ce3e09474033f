package main

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
)

const (
	partitions = 12
	manyKeys   = 10_000
)

// workload is a series of messages, each of which follows from its number alone.
type workload struct {
	messages, keys, bytes int
}

// usual returns so many messages, at the benchmark's scale, of the usual shape.
func (b *bench) usual(messages int) workload {
	return workload{messages: scaled(b, messages), keys: manyKeys, bytes: 256}
}

func random(n int, purpose uint64) *rand.PCG { return rand.NewPCG(uint64(n), purpose) }

func (w workload) keyNumber(n int) int { return int(random(n, 1).Uint64() % uint64(w.keys)) }

func (w workload) key(n int) string { return "key-" + strconv.Itoa(w.keyNumber(n)) }

// parties returns two numbers that, modulo the number of accounts, say who pays whom.
func parties(n int) (payer, payee int) {
	r := rand.New(random(n, 2))
	return r.IntN(manyKeys), r.IntN(manyKeys)
}

// payload is JSON, filled up with random letters that carry 6 bits each.
func (w workload) payload(n int) []byte {
	const letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
	payer, payee := parties(n)
	p := fmt.Appendf(make([]byte, 0, w.bytes+10), `{"n":%d,"payer":%d,"payee":%d,"note":"`, n, payer, payee)
	for r := random(n, 3); len(p) < w.bytes; {
		for bits, i := r.Uint64(), 0; i < 10; bits, i = bits>>6, i+1 {
			p = append(p, letters[bits&63])
		}
	}
	return append(p[:w.bytes-2], `"}`...)
}

// numberOf returns the number of the message that has this payload.
func numberOf(payload []byte) (int, error) {
	digits, _, _ := bytes.Cut(bytes.TrimPrefix(payload, []byte(`{"n":`)), []byte(","))
	return strconv.Atoi(string(digits))
}

var errVoid = errors.New("the run is void")

// tally checks that each message of a workload arrives once, and each key in order.
type tally struct {
	workload
	arrived int
	next    []int // for each key, the lowest number that may still come
}

func newTally(w workload) *tally { return &tally{workload: w, next: make([]int, w.keys)} }

func (t *tally) add(key string, n int) error {
	if n < 0 || n >= t.messages || key != t.key(n) {
		return fmt.Errorf("%w: no message %d with the key %q was sent", errVoid, n, key)
	}
	next := &t.next[t.keyNumber(n)]
	if n == *next-1 {
		return fmt.Errorf("%w: message %d of %s came twice", errVoid, n, key)
	} else if n < *next {
		return fmt.Errorf("%w: message %d of %s came after message %d", errVoid, n, key, *next-1)
	}
	*next = n + 1
	t.arrived++
	return nil
}

// addRecord is add for a message that has to be whole.
func (t *tally) addRecord(key, payload []byte) (n int, err error) {
	if n, err = numberOf(payload); err != nil || !bytes.Equal(payload, t.payload(n)) {
		return 0, fmt.Errorf("%w: a payload of %s has changed: %.40q", errVoid, key, payload)
	}
	return n, t.add(string(key), n)
}

func (t *tally) complete() error {
	if t.arrived != t.messages {
		return fmt.Errorf("%w: %d of %d messages arrived", errVoid, t.arrived, t.messages)
	}
	return nil
}
