package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/onceward/onceward/internal/pgerr"
	"github.com/onceward/onceward/internal/shown"
)

const (
	readTimeout   = 20 * time.Second
	changeTimeout = time.Minute
)

// refusal is the answer to a request that has failed.
type refusal struct {
	code int
	Text string `json:"error"`
	// Messages is how many a discard would have taken.
	Messages int `json:"messages,omitempty"`
}

func (r refusal) Error() string { return r.Text }

func malformed(text string) error { return refusal{code: http.StatusBadRequest, Text: text} }

func refusalOf(err error) refusal {
	if r, ok := errors.AsType[refusal](err); ok {
		return r
	} else if errors.Is(err, context.DeadlineExceeded) {
		return refusal{code: http.StatusServiceUnavailable, Text: "the database has not answered in time"}
	} else if pgerr.Unavailable(err) {
		return refusal{code: http.StatusServiceUnavailable, Text: "the database is out of reach: " + err.Error()}
	}
	return refusal{code: http.StatusInternalServerError, Text: err.Error()}
}

// endpoint answers in JSON, which is safe in a terminal too.
func endpoint[T any](timeout time.Duration, answer func(context.Context, *http.Request) (T, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), timeout)
		defer cancel()
		if r.Method == http.MethodPost {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(readTimeout)) // only a closed connection refuses
			r.Body = http.MaxBytesReader(w, r.Body, maxBody)
		}

		var body []byte
		value, err := answer(ctx, r)
		if err == nil {
			body, err = json.Marshal(value)
		}
		w.Header().Set("Content-Type", "application/json")
		if err != nil {
			refused := refusalOf(err)
			body, _ = json.Marshal(refused) // a string and a number cannot fail
			w.WriteHeader(refused.code)
		}
		_, _ = w.Write(append(shown.EscapeJSON(body), '\n')) // the client has gone
	})
}
