// Package pgerr sorts PostgreSQL errors by what can be done about them.
package pgerr

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// Code returns the SQLSTATE of err, or "" if the server did not send it.
func Code(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

// Contended reports whether err came of meeting another transaction: a
// serialisation failure, a deadlock or a lock timeout.
func Contended(err error) bool {
	code := Code(err)
	return code == "40001" || code == "40P01" || LockRefused(err)
}

// LockRefused reports whether err came of NOWAIT or a lock timeout.
func LockRefused(err error) bool { return Code(err) == "55P03" }

// TimedOut reports whether the server cancelled a statement.
func TimedOut(err error) bool { return Code(err) == "57014" }

// ServerDown reports whether the server said that it cannot work at present.
func ServerDown(err error) bool {
	code := Code(err)
	if code == "53400" { // a limit on one statement, such as temp_file_limit
		return false
	}
	for _, prefix := range []string{
		"08",    // connection exception
		"25006", // read-only, as on a standby
		"53",    // out of disk, memory or connections
		"57P",   // starting up or shutting down
		"58",    // I/O error
	} {
		if strings.HasPrefix(code, prefix) {
			return true
		}
	}
	return false
}

// Unavailable reports whether err, from a call to pgx, means that the server
// is down or out of reach. A wrong password or database name is neither.
func Unavailable(err error) bool {
	if Code(err) != "" {
		return ServerDown(err)
	}
	_, network := errors.AsType[net.Error](err)
	return network || errors.Is(err, context.DeadlineExceeded) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, pgconn.ErrConnClosed) ||
		errors.Is(err, pgconn.ErrReadOnlyConnection)
}
