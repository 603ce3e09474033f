package dashboard

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// An allowance is so many wrong passwords at once, and then one a second.
	guessBurst = 10
	// maxKnown bounds the addresses that have an allowance of their own.
	maxKnown = 1000
	// ticketHeader comes with each answer, and the page sends it back.
	ticketHeader = "Onceward-Ticket"
)

// door asks for the password. Once an allowance is spent, it refuses the right
// password too, or the answers would still tell a guesser which that is.
//
// So that a guesser locks out nobody who is in, strangers share one allowance, and each
// address that has got in has its own. Behind a proxy all have one address, so open pages
// have another, which they claim with a ticket. The ticket does not replace the password.
type door struct {
	password, ticket string
	log              *slog.Logger
	warning          rate.Sometimes

	mu               sync.Mutex
	strangers, pages *rate.Limiter
	known            map[string]*rate.Limiter
}

func newDoor(password string, log *slog.Logger) *door {
	return &door{
		password: password, ticket: rand.Text(), log: log, warning: rate.Sometimes{Interval: time.Minute},
		strangers: newAllowance(), pages: newAllowance(), known: map[string]*rate.Limiter{},
	}
}

func newAllowance() *rate.Limiter { return rate.NewLimiter(1, guessBurst) }

func (d *door) before(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch code := d.judge(r); code {
		case http.StatusOK:
			w.Header().Set(ticketHeader, d.ticket)
			next.ServeHTTP(w, r)
		case http.StatusTooManyRequests:
			d.warning.Do(func() { d.log.Warn("too many wrong passwords for the dashboard", "remote", r.RemoteAddr) })
			w.Header().Set("Retry-After", "1")
			http.Error(w, "Too many wrong passwords. Try again in a moment.", code)
		default:
			w.Header().Set("WWW-Authenticate", `Basic realm="Onceward", charset="UTF-8"`)
			http.Error(w, "The dashboard needs its password, with any user name.", code)
		}
	})
}

// judge returns the status that a request's password earns.
func (d *door) judge(r *http.Request) int {
	_, password, given := r.BasicAuth()
	if !given || password == "" {
		return http.StatusUnauthorized
	}
	right, ticketed := same(password, d.password), same(r.Header.Get(ticketHeader), d.ticket)
	host, _, _ := net.SplitHostPort(r.RemoteAddr)

	d.mu.Lock()
	defer d.mu.Unlock()
	allowance, known := d.known[host]
	if ticketed {
		allowance = d.pages
	} else if !known {
		allowance = d.strangers
	}
	switch {
	case allowance.Tokens() < 1:
		return http.StatusTooManyRequests
	case !right:
		allowance.Allow()
		return http.StatusUnauthorized
	case !known && len(d.known) < maxKnown:
		d.known[host] = newAllowance()
	}
	return http.StatusOK
}

// same compares hashes, so that its time tells nothing of the secret, not even its length.
func same(given, secret string) bool {
	a, b := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(secret))
	return subtle.ConstantTimeCompare(a[:], b[:]) == 1
}
