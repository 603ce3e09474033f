package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/onceward/onceward/db"
)

type migrateCommand struct {
	Database     string `help:"PostgreSQL URL or keyword=value string." placeholder:"URL"`
	DatabaseFile string `help:"A file that holds --database." placeholder:"PATH"`
	Print        bool   `help:"Print the SQL for your own migration tool instead of running it. Needs no database."`
	After        int    `help:"With --print, leave out the schema versions up to this one." placeholder:"VERSION"`
}

type migrated struct {
	Version int    `json:"version"`
	SQL     string `json:"sql,omitempty"`
}

func (c *migrateCommand) Run(ctx context.Context, env *environment) error {
	switch {
	case c.Print:
		script, err := db.Script(c.After)
		if err != nil {
			return usageError{fmt.Errorf("--after: %w", err)}
		}
		if env.json {
			return report(env, migrated{db.Version, script}, "")
		}
		_, err = io.WriteString(env.stdout, script)
		return err
	case c.After != 0:
		return usageError{errors.New("--after goes with --print")}
	case c.Database == "":
		return usageError{errors.New("give --database=URL, or --print")}
	}

	return withDatabase(ctx, env, "--database", c.Database, func(pool *pgxpool.Pool) error {
		if err := db.Migrate(ctx, pool); err != nil {
			return err
		}
		env.log.Info("the schema onceward is up to date", "version", db.Version)
		if env.json {
			return report(env, migrated{Version: db.Version}, "")
		}
		return nil
	})
}
