package main

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
)

// target is a figure of Onceward's and its bound. The bound is on the ratio to
// another subject's figure if there is one, and else on the figure itself.
type target struct {
	measure  string
	quantity quantity
	ours     subject
	other    subject
	against  string // other, in words
	atLeast  float64
	atMost   float64
}

// sameMemory allows for where the garbage collector's cycles happen to fall in a longer run.
const sameMemory = 1.2

func targets() []target {
	list := []target{
		{"Relay, draining 1,000,000", rate, relay, relayDebezium, "Debezium", 5, 0},
		{"", rate, relay, relayTextbook, "textbook poller", 4, 0},
		{"", rate, relay, clientAlone, "franz-go alone", 0.4, 0},
		{"Relay, one hot key", rate, relayHotKey, relay, "many keys", 0.5, 0},
		{"Consumer, SQL function", rate, sqlFunction, inboxTextbook, "textbook inbox", 15, 0},
		{"Consumer, Go batch handler", rate, batchHandler, inboxTextbook, "textbook inbox", 15, 0},
		{"Consumer, Go handler", rate, goHandler, inboxTextbook, "textbook inbox", 5, 0},
	}
	for _, c := range crowds {
		for _, kind := range []subject{sqlFunction, goHandler} {
			list = append(list, target{"Transfers, " + string(kind.in(c)), rate, kind.in(c), inboxTextbook.in(c), "textbook inbox", 0.9, 0})
		}
	}
	return append(list, []target{
		{"5 ms handler, one partition, 16 workers", rate, manyWorkers, oneWorker, "one worker", 10, 0},
		{"Commit to topic, p50", topicP50, steadyRelay, steadyDebezium, "Debezium", 0, 1},
		{"Commit to topic, p99", topicP99, steadyRelay, steadyDebezium, "Debezium", 0, 1},
		{"Producer commits, 16 writers", rate, producer, producerTextbook, "textbook table", 0.85, 0},
		{"Old snapshot, relay", rate, relay + withSnapshot, relay + withoutSnapshot, "without", 0.9, 0},
		{"Old snapshot, consumer", rate, sqlFunction + withSnapshot, sqlFunction + withoutSnapshot, "without", 0.9, 0},
		{"Old snapshot, p99 to topic", topicP99, steadyBoth + withSnapshot, steadyBoth + withoutSnapshot, "without", 0, 2},
		{"Old snapshot, p99 to effect", effectP99, steadyBoth + withSnapshot, steadyBoth + withoutSnapshot, "without", 0, 2},
		{"10,000,000 with retention, relay", rate, relay + longBacklog, relay + shortBacklog, "1,000,000", 0.8, 0},
		{"", memory, relay + longBacklog, relay + shortBacklog, "1,000,000", 0, sameMemory},
		{"10,000,000 with retention, consumer", rate, sqlFunction + longBacklog, sqlFunction + shortBacklog, "1,000,000", 0.8, 0},
		{"", memory, sqlFunction + longBacklog, sqlFunction + shortBacklog, "1,000,000", 0, sameMemory},
		{"Memory, relay", memory, relay, "", "", 0, 100},
		{"Memory, consumer", memory, sqlFunction, "", "", 0, 100},
		{"Memory on 10,000,000, relay", memory, relay + longBacklog, "", "", 0, 100},
		{"Memory on 10,000,000, consumer", memory, sqlFunction + longBacklog, "", "", 0, 100},
		{"Memory on 900 KB messages, relay", memory, relay + large, "", "", 0, 256},
		{"Memory on 900 KB messages, consumer", memory, sqlFunction + large, "", "", 0, 256},
		{"Idle, relay with its backends", idleCPU, idleRelay, "", "", 0, 1},
		{"Idle, consumer with its backends", idleCPU, idleConsumer, "", "", 0, 1},
	}...)
}

// row returns nil unless all that it needs was measured.
func (t target) row(f figures) []string {
	value, other, ratio := f.median(t.ours, t.quantity), "", ""
	if t.other != "" {
		value /= f.median(t.other, t.quantity)
		other, ratio = t.against+": "+f.spread(t.other, t.quantity), number(value)
	}
	if math.IsNaN(value) {
		return nil
	}
	bound, met := fmt.Sprintf("≥ %g", t.atLeast), value >= t.atLeast
	if t.atMost > 0 {
		bound, met = fmt.Sprintf("≤ %g", t.atMost), value <= t.atMost
	}
	if !met {
		if bound += " **missed**"; ratio == number(t.atLeast+t.atMost) {
			ratio = fmt.Sprintf("%.3f", value) // rounded, it would seem to be met
		}
	}
	return []string{t.measure, t.quantity.unit(), f.spread(t.ours, t.quantity), other, ratio, bound}
}

func (q quantity) unit() string {
	if strings.HasPrefix(string(q), "ms ") {
		return "ms"
	} else if q == rate {
		return "messages/s"
	}
	return string(q)
}

// spread is the median, and then the lowest and the highest run.
func (f figures) spread(of subject, q quantity) string {
	text := number(f.median(of, q))
	if runs := f.runs(of, q); len(runs) > 1 {
		text += fmt.Sprintf(" (%s–%s)", number(runs[0]), number(runs[len(runs)-1]))
	}
	return text
}

// tables writes what was measured as Markdown.
func tables(f figures) string {
	var against, costs, far [][]string
	for _, t := range targets() {
		against = append(against, t.row(f))
	}
	medians := func(label, of subject, quantities ...quantity) []string {
		if len(f[of]) == 0 {
			return nil
		}
		row := []string{string(label)}
		for _, q := range quantities {
			row = append(row, number(f.median(of, q)))
		}
		return row
	}
	delays := [][]string{
		medians("Relay and consumer at 1,000 a second, p50", steadyBoth, topicP50, effectP50),
		medians("Relay and consumer at 1,000 a second, p99", steadyBoth, topicP99, effectP99),
	}
	if len(f[quietOurs]) > 0 {
		delays = append(delays,
			[]string{"The first message after a quiet minute", f.spread(quietOurs, topicP50), f.spread(quietOurs, effectP50)},
			[]string{"The same with Debezium, polling every millisecond", f.spread(quietDebezium, topicP50), "-"})
	}
	for _, s := range []subject{
		producer, producerTextbook, relay, relayDebezium, relayTextbook, sqlFunction, batchHandler, goHandler, inboxTextbook,
		steadyRelay, steadyDebezium, steadyBoth,
	} {
		costs = append(costs, medians(s, s, serverCPU, ownCPU, walBytes, diskBytes))
		if row := medians(s, s+distant, rate); row != nil {
			far = append(far, append(row, number(f.median(s+distant, rate)/f.median(s, rate))))
		}
	}
	pruning := [][]string{medians("Relay", relay+longBacklog, pruned), medians("Consumer", sqlFunction+longBacklog, pruned)}
	return table("Against the targets", []string{"measure", "unit", "Onceward", "beside", "ratio", "target"}, against) +
		table("From a commit", []string{"message", "ms to the topic", "ms to its committed effect"}, delays) +
		table("The cost of a message", []string{"step", "database CPU, µs", "own CPU, µs", "WAL, bytes", "disk, bytes"}, costs) +
		table("With the database a round trip away", []string{"at " + number(f.median(network, roundTrip)) + " ms", "messages/s", "share of its rate on loopback"}, far) +
		table("Retention beside a backlog of 10,000,000", []string{"side", "% of the expired rows pruned by the end"}, pruning)
}

// table leaves out rows that are nil, and is empty if all are.
func table(title string, head []string, rows [][]string) string {
	line := func(cells []string) string { return "| " + strings.Join(cells, " | ") + " |\n" }
	body := ""
	for _, row := range rows {
		if row != nil {
			body += line(row)
		}
	}
	if body == "" {
		return ""
	}
	return "\n### " + title + "\n\n" + line(head) + "|" + strings.Repeat("---|", len(head)) + "\n" + body
}

const (
	resultsBegin = "<!-- make bench PUBLISH=1 writes from here -->\n"
	brokersBegin = "<!-- make bench ONLY=brokers PUBLISH=1 writes from here -->\n"
	resultsEnd   = "<!-- to here -->\n"
)

// publish replaces the results that follow the line begin in dir/performance.md.
func publish(dir, begin, results string) error {
	path := filepath.Join(dir, "performance.md")
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(page), begin)
	_, after, found := strings.Cut(rest, resultsEnd)
	if !found {
		return fmt.Errorf("%s lacks the lines %q and %q", path, begin, resultsEnd)
	}
	return os.WriteFile(path, []byte(before+begin+"\n"+results+"\n"+resultsEnd+after), 0o644)
}
