package testenv

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
	"github.com/testcontainers/testcontainers-go"

	"github.com/onceward/onceward/internal/process"
)

// RabbitMQ is a node of RabbitMQ.
type RabbitMQ struct {
	Node
	// DirectURL meets no proxy.
	DirectURL string
	ctl       func(ctx context.Context, args ...string) ([]byte, error)
}

// SharedRabbitMQ returns the server that a package's tests have in common.
var SharedRabbitMQ = inCommon(NewRabbitMQ)

// OwnRabbitMQ starts a server for one test.
func OwnRabbitMQ(t testing.TB, o Options) *RabbitMQ { return own(t, NewRabbitMQ, o) }

// NewRabbitMQ starts a server, for the caller to close.
func NewRabbitMQ(ctx context.Context, o Options) (*RabbitMQ, error) {
	r := new(RabbitMQ)
	if err := r.started(ctx, r.start(ctx, o)); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *RabbitMQ) start(ctx context.Context, o Options) error {
	docker, err := o.useDocker(ctx, rabbitMQImage())
	if err != nil {
		return err
	}
	port, addr, err := r.place(o)
	if err != nil {
		return err
	}
	r.URL, r.DirectURL = "amqp://test:test@"+addr, "amqp://test:test@"+loopback(port)
	origin := ", as a local process"
	r.ping = func(context.Context) error {
		conn, err := amqp.Dial(r.DirectURL)
		if err != nil {
			return err
		}
		r.Origin = fmt.Sprint("RabbitMQ ", conn.Properties["version"], origin)
		return conn.Close()
	}
	settings := map[string]string{"default_user": "test", "default_pass": "test", "log.console": "true", "log.console.level": "warning", "log.file": "false"}
	if !docker {
		settings["listeners.tcp.1"] = loopback(port)
		return r.startLocal(ctx, configuration(settings, o.Settings), o.Plugins)
	}

	origin = " from the image " + rabbitMQImage() + ", through testcontainers"
	r.server, err = runContainer(ctx, rabbitMQImage(), map[int]int{5672: port}, testcontainers.WithFiles(testcontainers.ContainerFile{
		Reader: bytes.NewReader(configuration(settings, o.Settings)), ContainerFilePath: "/etc/rabbitmq/conf.d/50-test.conf", FileMode: 0o644,
	}))
	r.ctl = func(ctx context.Context, args ...string) ([]byte, error) {
		return r.server.(dockerServer).run(ctx, append([]string{"rabbitmqctl"}, args...)...)
	}
	return err
}

// rabbitMQBin returns the directory of RabbitMQ's scripts. Debian's in /usr/sbin insist on its own user and files.
func rabbitMQBin() (string, error) {
	dir := cmp.Or(os.Getenv("ONCEWARD_TEST_RABBITMQ_BIN"), "/usr/lib/rabbitmq/bin")
	program, err := exec.LookPath(filepath.Join(dir, "rabbitmq-server"))
	if err != nil && os.Getenv("ONCEWARD_TEST_RABBITMQ_BIN") == "" {
		program, err = exec.LookPath("rabbitmq-server")
	}
	if err != nil {
		return "", fmt.Errorf("%w rabbitmq-server or Docker", errMissing)
	}
	return filepath.Dir(program), nil
}

// startLocal gives the node a port mapper of its own. Erlang's would listen on every interface, and outlive it.
func (r *RabbitMQ) startLocal(ctx context.Context, config []byte, plugins []string) error {
	bin, err := rabbitMQBin()
	if err != nil {
		return err
	}
	local, err := newLocalServer("rabbitmq")
	if err != nil {
		return err
	}
	r.server = local
	in := func(name string) string { return filepath.Join(local.dir, name) }
	if err := errors.Join(
		os.WriteFile(in("rabbitmq.conf"), config, 0o600),
		os.WriteFile(in("plugins"), []byte("["+strings.Join(plugins, ",")+"].\n"), 0o600),
	); err != nil {
		return err
	}
	ports, err := freePorts(2)
	if err != nil {
		return err
	}
	env := []string{
		"PATH=" + bin + ":" + os.Getenv("PATH"), "HOME=" + local.dir, "LANG=C.UTF-8", "ERL_CRASH_DUMP_SECONDS=0",
		"RUNNING_UNDER_SYSTEMD=true", // so that the script becomes the server, and a signal reaches that
		"RABBITMQ_NODENAME=rabbit@localhost", "RABBITMQ_CONFIG_FILE=" + in("rabbitmq.conf"), "RABBITMQ_CONF_ENV_FILE=" + in("none"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + in("plugins"), "RABBITMQ_MNESIA_BASE=" + in("data"), "RABBITMQ_LOG_BASE=" + in("log"),
		"RABBITMQ_DIST_PORT=" + strconv.Itoa(ports[0]), "ERL_EPMD_PORT=" + strconv.Itoa(ports[1]), "ERL_EPMD_ADDRESS=127.0.0.1",
		// Its schedulers would spin while they wait, on cores that others need.
		"ERL_AFLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none",
	}
	command := func(ctx context.Context, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, "env", args...) // which looks in the new PATH
		cmd.Env, cmd.Dir = env, local.dir
		return cmd
	}
	local.command = func() *exec.Cmd { return command(context.Background(), "rabbitmq-server") }
	r.ctl = func(ctx context.Context, args ...string) ([]byte, error) {
		return command(ctx, append([]string{"rabbitmqctl"}, args...)...).CombinedOutput()
	}
	if local.companion, err = process.Start(command(context.Background(), "epmd"), syscall.SIGKILL); err != nil {
		return err
	}
	return local.Start(ctx)
}

// Ctl runs rabbitmqctl, and returns what it printed.
func (r *RabbitMQ) Ctl(ctx context.Context, args ...string) (string, error) {
	output, err := r.ctl(ctx, append([]string{"--quiet"}, args...)...)
	if err != nil {
		return "", fmt.Errorf("rabbitmqctl %v: %w\n%s", args, err, output)
	}
	return string(output), nil
}

// Channel returns a channel of a plain client, for the rest of the test.
func (r *RabbitMQ) Channel(t testing.TB) *amqp.Channel {
	conn, err := amqp.Dial(r.DirectURL)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	channel, err := conn.Channel()
	require.NoError(t, err)
	require.NoError(t, channel.Confirm(false))
	return channel
}
