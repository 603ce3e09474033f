package dashboard

import (
	"context"
	"encoding/base64"
	"net/http"
	"strings"

	"github.com/onceward/onceward/internal/explain"
	"github.com/onceward/onceward/internal/parking"
)

const (
	maxParked = 50
	maxFound  = 50
	// maxListedKey is more than a row shows. A whole key may take a megabyte.
	maxListedKey = 1000
)

type parkedList struct {
	Messages []parking.Message `json:"messages"`
	More     bool              `json:"more"`
}

// parked lists the oldest parked messages, of one failure if that is given.
func (d *Dashboard) parked(ctx context.Context, r *http.Request) (parkedList, error) {
	query := r.URL.Query()
	if query.Has("failure") && !failureID.MatchString(query.Get("failure")) {
		return parkedList{}, malformed("that is not the id of a failure")
	}
	messages, err := d.scope.parked(ctx, parking.Filter{Failure: query.Get("failure")}, maxParked+1)
	for i, m := range messages {
		if m.Key != nil && len(*m.Key) > maxListedKey {
			messages[i].Key = new(strings.ToValidUTF8((*m.Key)[:maxListedKey], ""))
		}
		messages[i].KeyBytes = m.KeyBytes[:min(len(m.KeyBytes), maxListedKey)]
	}
	return parkedList{Messages: messages[:min(len(messages), maxParked)], More: len(messages) > maxParked}, err
}

type found struct {
	ByID    bool             `json:"by_id"`
	Stories []*explain.Story `json:"stories"`
	More    bool             `json:"more"`
}

// search takes key, in base64, or else text. Text is a key only if it is no id, since finding a key reads the whole outbox.
func (d *Dashboard) search(ctx context.Context, r *http.Request) (f found, err error) {
	query := r.URL.Query()
	key, err := base64.StdEncoding.DecodeString(query.Get("key"))
	if err != nil || query.Has("key") == (query.Get("text") != "") {
		return f, malformed("give either text, which is an id or a key, or key in base64")
	}
	sources, err := d.scope.sources(ctx)
	if err != nil {
		return f, err
	}
	if text := query.Get("text"); text != "" {
		if f.Stories, err = sources.ByID(ctx, text); err != nil || len(f.Stories) > 0 {
			f.ByID = true
			return f, err
		}
		key = []byte(text)
	}
	stories, err := sources.ByKey(ctx, key, maxFound+1)
	return found{Stories: append([]*explain.Story{}, stories[max(len(stories)-maxFound, 0):]...), More: len(stories) > maxFound}, err
}

func (d *Dashboard) story(ctx context.Context, r *http.Request) (*explain.Story, error) {
	_, story, err := d.find(ctx, r)
	return story, err
}

// content is apart from the story, which the page asks for again and again.
func (d *Dashboard) content(ctx context.Context, r *http.Request) (*explain.Content, error) {
	sources, story, err := d.find(ctx, r)
	if err != nil {
		return nil, err
	}
	return sources.Content(ctx, story)
}

// find takes id and topic.
func (d *Dashboard) find(ctx context.Context, r *http.Request) (explain.Sources, *explain.Story, error) {
	id, topic := r.URL.Query().Get("id"), r.URL.Query().Get("topic")
	sources, err := d.scope.sources(ctx)
	if err != nil {
		return sources, nil, err
	}
	stories, err := sources.ByID(ctx, id)
	if err != nil {
		return sources, nil, err
	}
	for _, story := range stories {
		if story.ID == id && story.Topic == topic {
			return sources, story, nil
		}
	}
	return sources, nil, refusal{code: http.StatusNotFound, Text: "no such message is on record here: it may have been pruned"}
}
