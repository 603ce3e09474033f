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
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
	"golang.org/x/term"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

// environment is what a command runs with.
type environment struct {
	program string
	stdout  io.Writer
	log     *slog.Logger
}

// usageError is a fault in the command line that only the command can see.
type usageError struct{ error }

type logFlags struct {
	LogLevel slog.Level `help:"Least level to log: debug, info, warn or error." default:"info"`
}

// Relay runs the relay program and returns its exit code.
func Relay(args []string) int {
	var commands struct {
		logFlags
		Migrate   migrateCommand   `cmd:"" help:"Install or upgrade the schema onceward."`
		Run       relayRun         `cmd:"" help:"Publish committed messages until stopped."`
		Parked    relayParked      `cmd:"" help:"List the messages that the broker has not taken, and those behind them."`
		Retry     relayRetry       `cmd:"" help:"Try parked messages again now, with a fresh count of attempts."`
		Discard   relayDiscard     `cmd:"" help:"Give up on parked messages, and record that in onceward.discarded."`
		Republish republishCommand `cmd:"" help:"Publish messages again, for a broker that has lost them."`
	}
	return execute("relay", "Publishes the messages in a PostgreSQL outbox to a broker.", &commands, &commands.logFlags, args)
}

// Consumer runs the consumer program and returns its exit code.
func Consumer(args []string) int {
	var commands struct {
		logFlags
		Migrate migrateCommand  `cmd:"" help:"Install or upgrade the schema onceward."`
		Run     consumerRun     `cmd:"" help:"Call a SQL function once for each message, until stopped."`
		Parked  consumerParked  `cmd:"" help:"List a group's messages that have failed, and those behind them."`
		Retry   consumerRetry   `cmd:"" help:"Try parked messages again now, with a fresh count of attempts."`
		Discard consumerDiscard `cmd:"" help:"Give up on parked messages, and record that in onceward.discarded."`
		Seek    seekCommand     `cmd:"" help:"Move a stopped group to another place in its topics. What it has handled stays handled."`
		Reset   resetCommand    `cmd:"" help:"Make a stopped group forget what it has handled, and start again from the beginning."`
	}
	return execute("consumer", "Applies each message from a broker to PostgreSQL once, in key order.", &commands, &commands.logFlags, args)
}

func execute[Commands any](program, description string, commands *Commands, flags *logFlags, args []string) int {
	if len(args) == 0 {
		args = []string{"--help"}
	}
	tidyEnvironment()
	parser := kong.Must(commands, kong.Name(program), kong.Description(description), kong.DefaultEnvars("ONCEWARD"))
	command, err := parser.Parse(args)
	if err != nil {
		return failUsage(program, hideSecrets(err.Error()))
	}

	log := newLogger(os.Stderr, flags.LogLevel)
	ctx := untilSignal(log)
	command.BindTo(ctx, (*context.Context)(nil))
	stdout := bufio.NewWriter(os.Stdout)
	err = command.Run(&environment{program: program, stdout: stdout, log: log})
	err = errors.Join(err, stdout.Flush())
	if usage, ok := errors.AsType[usageError](err); ok {
		return failUsage(program, usage.Error())
	} else if err != nil {
		log.Error(program+" "+command.Selected().Name+" failed", "error", err)
		return exitFailure
	}
	return 0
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

// The parser quotes arguments that it does not expect, and one may be a misplaced URL.
var secrets = regexp.MustCompile(`(://[^:/]*:).*(@)|(?i)(password\s*=\s*).*`)

func hideSecrets(text string) string { return secrets.ReplaceAllString(text, "${1}${3}xxxxx${2}") }

func failUsage(program, cause string) int {
	fmt.Fprintf(os.Stderr, "%s: %s\nSee \"%[1]s --help\".\n", program, cause)
	return exitUsage
}

// newLogger writes text to a terminal and JSON to anything else.
func newLogger(out *os.File, level slog.Level) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if term.IsTerminal(int(out.Fd())) {
		return slog.New(slog.NewTextHandler(out, options))
	}
	return slog.New(slog.NewJSONHandler(out, options))
}
