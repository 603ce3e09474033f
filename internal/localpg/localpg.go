// Package localpg runs a throwaway PostgreSQL on loopback, for the tests and the demo.
package localpg

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/onceward/onceward/internal/process"
	"github.com/onceward/onceward/internal/retry"
)

// nobody runs the server when we are root, which PostgreSQL refuses to be.
const nobody = 65534

// Server is a PostgreSQL cluster in a temporary directory.
type Server struct {
	// URL connects as the superuser.
	URL string
	// Origin says which PostgreSQL this is, and where it came from.
	Origin string

	dir, bin string
	args     []string
	process  *process.Process
}

// New creates a cluster and starts it with settings of the form name=value.
func New(ctx context.Context, settings ...string) (_ *Server, err error) {
	s := &Server{}
	if s.dir, err = os.MkdirTemp("", "onceward-postgres-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	if os.Geteuid() == 0 {
		if err := os.Chown(s.dir, nobody, nobody); err != nil {
			return nil, err
		}
	}
	if s.bin, s.Origin, err = binaries(s.dir); err != nil {
		return nil, err
	}

	password, passwordFile := rand.Text(), filepath.Join(s.dir, "password")
	if err := os.WriteFile(passwordFile, []byte(password), 0o644); err != nil { // dir is private
		return nil, err
	}
	data := filepath.Join(s.dir, "data")
	initdb := Command(filepath.Join(s.bin, "initdb"), "-D", data, "-U", "postgres", "--pwfile", passwordFile,
		"--auth", "scram-sha-256", "--encoding", "UTF8", "--no-locale", "--no-sync")
	if output, err := initdb.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("initdb: %w\n%s", err, output)
	}

	port, err := process.FreePort()
	if err != nil {
		return nil, err
	}
	s.URL = fmt.Sprintf("postgres://postgres:%s@127.0.0.1:%d/postgres?sslmode=disable", password, port)
	s.args = []string{"-D", data, "-h", "127.0.0.1", "-p", strconv.Itoa(port), "-k", ""}
	for _, setting := range settings {
		s.args = append(s.args, "-c", setting)
	}
	return s, s.Start(ctx)
}

// Start starts the server and waits until it takes connections.
func (s *Server) Start(ctx context.Context) (err error) {
	if s.process, err = process.Start(Command(filepath.Join(s.bin, "postgres"), s.args...), syscall.SIGQUIT); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		conn, err := pgx.Connect(ctx, s.URL)
		if err == nil {
			return conn.Close(ctx)
		}
		if s.process.Exited() || !retry.Sleep(ctx, 20*time.Millisecond) {
			return errors.Join(fmt.Errorf("PostgreSQL did not start: %w", err), errors.New(s.process.Output()))
		}
	}
}

// Crash ends the server at once. What it had not written to its log is lost.
func (s *Server) Crash() {
	if s.process != nil {
		s.process.Stop(syscall.SIGQUIT)
	}
}

// Close ends the server and deletes its data.
func (s *Server) Close() {
	s.Crash()
	_ = os.RemoveAll(s.dir)
}

// Command is [exec.Command] for a program that refuses to run as root.
func Command(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.Dir = "/"
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}
