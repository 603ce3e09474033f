// Package cli holds the commands of the relay and consumer programs.
package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
	"golang.org/x/term"

	"github.com/onceward/onceward/db"
	"github.com/onceward/onceward/internal/shown"
)

const (
	exitFailure = 1
	exitUsage   = 2
	exitFinding = 3
)

// environment is what a command runs with.
type environment struct {
	program string
	stdout  io.Writer
	json    bool
	log     *slog.Logger
	// progress counts the messages that a long command has been through.
	progress atomic.Int64
}

// usageError is a fault in the command line that only the command can see.
type usageError struct{ error }

// findingError means that a command did its work, and that the answer is bad news.
type findingError struct{ error }

type commonFlags struct {
	JSON     bool             `help:"Print one JSON object a line, and log JSON even on a terminal." name:"json"`
	Version  kong.VersionFlag `help:"Print the version." env:"-"`
	LogLevel slog.Level       `help:"Least level to log: debug, info, warn or error." default:"info"`
}

// Relay runs the relay program and returns its exit code.
func Relay(args []string) int {
	var commands struct {
		commonFlags
		Migrate    migrateCommand    `cmd:"" help:"Install or upgrade the schema onceward."`
		Run        relayRun          `cmd:"" help:"Publish committed messages until stopped."`
		Status     relayStatus       `cmd:"" help:"Count what waits in each topic, and name the active relay."`
		Explain    relayExplain      `cmd:"" help:"Say where a message is, what holds it, and what to do."`
		Parked     relayParked       `cmd:"" help:"List the messages that the broker has not taken, and those behind them."`
		Retry      relayRetry        `cmd:"" help:"Try parked messages again now, with a fresh count of attempts."`
		Discard    relayDiscard      `cmd:"" help:"Give up on parked messages, and record that in onceward.discarded."`
		Erase      relayErase        `cmd:"" help:"Remove what the messages of a key hold from the outbox, and keep their ids."`
		Doctor     relayDoctor       `cmd:"" help:"Look for what would stop a relay or lose messages."`
		Republish  republishCommand  `cmd:"" help:"Publish messages again, for a broker that has lost them."`
		Completion completionCommand `cmd:"" help:"Print a shell's script for completing commands and flags."`
	}
	return execute("relay", "Publishes the messages in a PostgreSQL outbox to a broker.", &commands, &commands.commonFlags, args)
}

// Consumer runs the consumer program and returns its exit code.
func Consumer(args []string) int {
	var commands struct {
		commonFlags
		Migrate    migrateCommand    `cmd:"" help:"Install or upgrade the schema onceward."`
		Run        consumerRun       `cmd:"" help:"Call a SQL function once for each message, until stopped."`
		Status     consumerStatus    `cmd:"" help:"Show each group's lag and parked messages."`
		Explain    consumerExplain   `cmd:"" help:"Say where a message is, what holds it, and what to do."`
		Parked     consumerParked    `cmd:"" help:"List a group's messages that have failed, and those behind them."`
		Retry      consumerRetry     `cmd:"" help:"Try parked messages again now, with a fresh count of attempts."`
		Discard    consumerDiscard   `cmd:"" help:"Give up on parked messages, and record that in onceward.discarded."`
		Erase      consumerErase     `cmd:"" help:"Remove what the parked and discarded messages of a key hold, and keep their ids."`
		Doctor     consumerDoctor    `cmd:"" help:"Look for what would stop a consumer or lose messages."`
		Seek       seekCommand       `cmd:"" help:"Move a stopped group to another place in its topics. What it has handled stays handled."`
		Reset      resetCommand      `cmd:"" help:"Make a stopped group forget what it has handled, and start again from the beginning."`
		Audit      auditCommand      `cmd:"" help:"List the messages that were published and will never reach a group."`
		Completion completionCommand `cmd:"" help:"Print a shell's script for completing commands and flags."`
	}
	return execute("consumer", "Applies each message from a broker to PostgreSQL once, in key order.", &commands, &commands.commonFlags, args)
}

func execute[Commands any](program, description string, commands *Commands, flags *commonFlags, args []string) int {
	if len(args) == 0 {
		args = []string{"--help"}
	}
	tidyEnvironment()
	parser := kong.Must(commands, kong.Name(program), kong.Description(description), kong.DefaultEnvars("ONCEWARD"),
		kong.Resolvers(kong.ResolverFunc(fromFile)), kong.ConfigureHelp(kong.HelpOptions{Compact: true, NoExpandSubcommands: true}),
		kong.Vars{"version": fmt.Sprintf("%s %s, for schema version %d", program, version(), db.Version)})
	addExamples(parser.Model)
	command, err := parser.Parse(args)
	if err != nil {
		return failUsage(program, hideSecrets(err.Error()))
	}

	log := newLogger(os.Stderr, flags)
	ctx := untilSignal(log)
	command.BindTo(ctx, (*context.Context)(nil))
	stdout := bufio.NewWriter(os.Stdout)
	env := &environment{program: program, stdout: stdout, json: flags.JSON, log: log}
	if command.Selected().Name != "run" {
		defer env.showProgress()()
	}
	err = errors.Join(command.Run(env), stdout.Flush())
	if usage, ok := errors.AsType[usageError](err); ok {
		return failUsage(program, usage.Error())
	} else if _, ok := errors.AsType[findingError](err); ok {
		log.Error(err.Error())
		return exitFinding
	} else if err != nil {
		log.Error(program+" "+command.Selected().Name+" failed", "error", err)
		return exitFailure
	}
	return 0
}

// version is the module's, which Go works out from the clone's tag and commit.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "(unknown)"
}

// untilSignal returns a context that SIGTERM or Ctrl-C ends. A second signal
// then kills the process, but not at once: wrappers such as timeout send two.
func untilSignal(log *slog.Logger) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, os.Interrupt)
	go func() {
		<-signals
		log.Info("stopping once the work in hand is done; another signal ends it sooner")
		cancel()
		time.AfterFunc(time.Second, func() { signal.Stop(signals) })
	}()
	return ctx
}

// tidyEnvironment trims the variables that stand for flags, and unsets empty
// ones. A file of them saved on Windows ends each value with a carriage return,
// and a compose file passes an unset one on as empty.
func tidyEnvironment() {
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		if !strings.HasPrefix(name, "ONCEWARD_") {
			continue
		}
		if value = strings.TrimSpace(value); value == "" {
			_ = os.Unsetenv(name)
		} else {
			_ = os.Setenv(name, value)
		}
	}
}

func failUsage(program, cause string) int {
	fmt.Fprintf(os.Stderr, "%s: %s\nSee \"%[1]s --help\".\n", program, shown.Line(cause))
	return exitUsage
}

// newLogger writes text to a terminal and JSON to anything else.
func newLogger(out *os.File, flags *commonFlags) *slog.Logger {
	options := &slog.HandlerOptions{Level: flags.LogLevel}
	if !flags.JSON && term.IsTerminal(int(out.Fd())) {
		return slog.New(slog.NewTextHandler(out, options))
	}
	return slog.New(slog.NewJSONHandler(escaping{out}, options))
}

// escaping keeps JSON harmless in the terminal where someone later reads it.
type escaping struct{ io.Writer }

func (e escaping) Write(line []byte) (int, error) {
	_, err := e.Writer.Write(shown.EscapeJSON(line))
	return len(line), err
}
