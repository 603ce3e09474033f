package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"regexp"

	"github.com/jackc/pgx/v5"

	"github.com/onceward/onceward/internal/parking"
	"github.com/onceward/onceward/internal/pgrun"
	"github.com/onceward/onceward/internal/pgtext"
	"github.com/onceward/onceward/internal/shown"
)

// maxBody has room for the longest id, with every byte escaped.
const maxBody = 16 << 10

var failureID = regexp.MustCompile(`^[0-9a-f]{12}$`)

// selection is one message or one failure. There is no way to say "all".
type selection struct {
	ID      string `json:"id"`
	Topic   string `json:"topic"`
	Failure string `json:"failure"`
	// AtMost is the count that an operator agreed to discard. A failure may have grown since.
	AtMost *int `json:"at_most"`
}

func readSelection(r *http.Request) (s selection, err error) {
	// No form can send this type, and no other site's script without asking first.
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		return s, refusal{code: http.StatusUnsupportedMediaType, Text: "the body must be application/json"}
	}
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&s); err != nil {
		return s, malformed("malformed selection: " + err.Error())
	} else if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return s, malformed("malformed selection: something follows it")
	}
	message := s.ID != "" && s.Topic != "" && s.Failure == "" && pgtext.Valid(s.ID+s.Topic)
	failure := s.ID == "" && s.Topic == "" && failureID.MatchString(s.Failure)
	if !message && !failure {
		return s, malformed("say which messages: an id and its topic, or a failure")
	}
	return s, nil
}

func (s selection) filter() parking.Filter {
	if s.Failure != "" {
		return parking.Filter{Failure: s.Failure}
	}
	return parking.Filter{IDs: []string{s.ID}, Topic: s.Topic}
}

type changed struct {
	Messages int `json:"messages"`
	// Doubtful may be duplicates, and will be dead again.
	Doubtful int `json:"doubtful"`
}

// retry vouches for a message that is named by its id, as the command does.
func (d *Dashboard) retry(ctx context.Context, r *http.Request) (c changed, err error) {
	s, err := readSelection(r)
	if err != nil {
		return c, err
	}
	defer func() { d.record(r, "retry", s, c.Messages, err) }()
	for _, filter := range d.scope.filters(s.filter()) {
		n, doubtful, err := d.scope.lot().Retry(ctx, filter, s.ID != "")
		if err != nil {
			return c, err
		}
		c.Messages, c.Doubtful = c.Messages+n, c.Doubtful+doubtful
	}
	return c, nil
}

func (d *Dashboard) discard(ctx context.Context, r *http.Request) (c changed, err error) {
	s, err := readSelection(r)
	if err != nil {
		return c, err
	}
	err = pgrun.Insist(ctx, d.scope.pool, func(tx pgx.Tx) error {
		c.Messages = 0
		for _, filter := range d.scope.filters(s.filter()) {
			n, err := d.scope.lot().DiscardIn(ctx, tx, filter)
			if err != nil {
				return fmt.Errorf("discard parked messages: %w", err)
			}
			c.Messages += n
		}
		if s.AtMost != nil && c.Messages > *s.AtMost {
			return refusal{code: http.StatusConflict, Messages: c.Messages, Text: "nothing was discarded: the selection now has " + shown.Count(c.Messages, "message")}
		}
		return nil
	})
	if err != nil {
		c.Messages = 0
	}
	d.record(r, "discard", s, c.Messages, err)
	return c, err
}

// record logs a change, and lets the page see it. It names a failure by its id, since the text may quote a payload.
func (d *Dashboard) record(r *http.Request, change string, s selection, n int, err error) {
	d.readAfresh()
	log := d.config.Log.With("change", change, "messages", n, "remote", r.RemoteAddr)
	if s.Failure != "" {
		log = log.With("failure", s.Failure)
	} else {
		log = log.With("id", s.ID, "topic", s.Topic)
	}
	if err != nil {
		log.Warn("a change from the dashboard failed", "error", err)
	} else {
		log.Info("parked messages were changed from the dashboard")
	}
}
