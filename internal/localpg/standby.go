package localpg

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/jackc/pgx/v5"
)

// Standby copies the server and starts the copy, with the same settings, as its
// standby. It replicates through via, which is s.Addr or a proxy to it. It uses
// no replication slot, so s needs a wal_keep_size that covers the standby's lag.
func (s *Server) Standby(ctx context.Context, via string) (_ *Server, err error) {
	// s.bin may hold links to only some of an installation's programs.
	postgres, err := filepath.EvalSymlinks(filepath.Join(s.bin, "postgres"))
	if err != nil {
		return nil, err
	}
	program := filepath.Join(filepath.Dir(postgres), "pg_basebackup")
	if _, err := os.Stat(program); err != nil {
		return nil, fmt.Errorf("a standby needs pg_basebackup, which %s lacks: install PostgreSQL, or set %s", s.Origin, binVariable)
	}
	standby := &Server{Origin: s.Origin, bin: s.bin, password: s.password, settings: s.settings}
	if standby.dir, err = makeDir(); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			standby.Close()
		}
	}()
	backup := Command(program, "-d", s.urlAt(via), "-D", standby.data(),
		"--write-recovery-conf", "--checkpoint=fast", "--no-slot", "--no-sync", "--no-manifest")
	if output, err := backup.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("pg_basebackup: %w\n%s", err, output)
	}
	return standby, standby.firstStart(ctx)
}

// Promote makes a standby a primary, and waits until it is one.
func (s *Server) Promote(ctx context.Context) error {
	conn, err := pgx.Connect(ctx, s.URL)
	if err != nil {
		return fmt.Errorf("promote: %w", err)
	}
	defer conn.Close(ctx)
	var promoted bool
	if err := conn.QueryRow(ctx, "SELECT pg_promote()").Scan(&promoted); err != nil {
		return fmt.Errorf("promote: %w", err)
	}
	if !promoted {
		return errors.New("promote: still a standby after a minute")
	}
	return nil
}
