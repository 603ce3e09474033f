package main

import (
	"fmt"
	"html"
	"strings"
)

type bar struct {
	label string
	value float64
	ours  bool
}

// chart draws the headline figures as SVG. Each panel has a linear scale of its own, from zero.
func chart(f figures) string {
	const width, labels, longest, line = 800, 230, 480, 26
	of := func(s subject, ours bool) bar { return bar{string(s), f.median(s, rate), ours} }
	handler := func(s subject) bar { return bar{"Onceward, " + string(s), f.median(s, rate), true} }
	panels := []struct {
		title string
		bars  []bar
	}{
		{"Draining the outbox, messages a second", []bar{of(clientAlone, false), of(relay, true), of(relayDebezium, false), of(relayTextbook, false)}},
		{"Applying one row a message, messages a second", []bar{handler(batchHandler), handler(sqlFunction), handler(goHandler), of(inboxTextbook, false)}},
		{"Commit to topic at 1,000 a second, ms (shorter is better)", []bar{
			{"Onceward, p50", f.median(steadyRelay, topicP50), true}, {"Debezium, p50", f.median(steadyDebezium, topicP50), false},
			{"Onceward, p99", f.median(steadyRelay, topicP99), true}, {"Debezium, p99", f.median(steadyDebezium, topicP99), false},
		}},
	}

	var body strings.Builder
	y := 0
	for _, panel := range panels {
		y += line + line/3
		fmt.Fprintf(&body, "<text x=\"16\" y=\"%d\" font-weight=\"bold\">%s</text>\n", y, html.EscapeString(panel.title))
		most := 0.0
		for _, b := range panel.bars {
			most = max(most, b.value)
		}
		for _, b := range panel.bars {
			y += line
			length, colour := longest*b.value/most, "#a8b1bb"
			if b.ours {
				colour = "#0969da"
			}
			fmt.Fprintf(&body, "<text x=\"%d\" y=\"%d\" text-anchor=\"end\">%s</text>", labels-10, y, html.EscapeString(b.label))
			fmt.Fprintf(&body, "<rect x=\"%d\" y=\"%d\" width=\"%.0f\" height=\"18\" fill=\"%s\"/>", labels, y-14, length, colour)
			fmt.Fprintf(&body, "<text x=\"%.0f\" y=\"%d\">%s</text>\n", labels+length+8, y, number(b.value))
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="14" fill="#1f2328">
<title>Onceward beside Debezium and the textbook outbox and inbox</title>
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, width, y+line-6, body.String())
}
