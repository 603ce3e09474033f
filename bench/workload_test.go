package main

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPayloadsAreJSONThatHardlyCompresses(t *testing.T) {
	w := workload{messages: 1000, keys: manyKeys, bytes: 256}
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	for n := range w.messages {
		payload := w.payload(n)
		require.Len(t, payload, 256)
		require.True(t, json.Valid(payload))
		_, _ = packer.Write(payload)
	}
	require.NoError(t, packer.Close())
	require.Greater(t, packed.Len(), w.messages*256*2/3)
}

func TestOnlyAWholeRunInOrderCounts(t *testing.T) {
	w := workload{messages: 3, keys: 1, bytes: 256}
	judge := func(numbers ...int) error {
		tally := newTally(w)
		for _, n := range numbers {
			if _, err := tally.addRecord([]byte(w.key(n)), w.payload(n)); err != nil {
				return err
			}
		}
		return tally.complete()
	}
	require.NoError(t, judge(0, 1, 2))
	for fault, numbers := range map[string][]int{"lost": {0, 2}, "doubled": {0, 1, 1}, "reordered": {0, 2, 1}, "foreign": {0, 1, 3}} {
		require.ErrorIs(t, judge(numbers...), errVoid, fault)
	}
	_, err := newTally(w).addRecord([]byte(w.key(0)), w.payload(0)[:255])
	require.ErrorIs(t, err, errVoid)
	_, err = newTally(w).addRecord([]byte("another key"), w.payload(0))
	require.ErrorIs(t, err, errVoid)
}
