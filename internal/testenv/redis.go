package testenv

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/testcontainers/testcontainers-go"
)

// Redis is a server whose URL is that of its streams.
type Redis struct {
	Node
	PubSubURL string
	// Client meets no proxy.
	Client *redis.Client
}

// SharedRedis returns the server that a package's tests have in common.
var SharedRedis = inCommon(NewRedis)

// OwnRedis starts a server for one test.
func OwnRedis(t testing.TB, o Options) *Redis { return own(t, NewRedis, o) }

// NewRedis starts a server, for the caller to close.
func NewRedis(ctx context.Context, o Options) (*Redis, error) {
	r := new(Redis)
	if err := r.started(ctx, r.start(ctx, o)); err != nil {
		return nil, err
	}
	r.Origin = "Redis " + r.Client.InfoMap(ctx, "server").Item("Server", "redis_version") + r.Origin
	return r, nil
}

func (r *Redis) start(ctx context.Context, o Options) error {
	docker, err := o.useDocker(ctx, redisImage())
	if err != nil {
		return err
	}
	port, addr, err := r.place(o)
	if err != nil {
		return err
	}
	r.URL, r.PubSubURL = "redis://"+addr, "redis+pubsub://"+addr
	r.Client = redis.NewClient(&redis.Options{Addr: loopback(port), Protocol: 2, DialerRetries: 1})
	r.ping = func(ctx context.Context) error {
		if err := dialable(loopback(port)); err != nil {
			return err
		}
		return r.Client.Ping(ctx).Err()
	}
	r.release = func() { _ = r.Client.Close() }

	args := []string{"--appendonly", "yes", "--appendfsync", "always", "--save", ""}
	for name, value := range o.Settings {
		args = append(args, "--"+name, value)
	}
	if docker {
		r.Origin = " from the image " + redisImage() + ", through testcontainers"
		r.server, err = runContainer(ctx, redisImage(), map[int]int{6379: port}, testcontainers.WithCmd(append([]string{"redis-server"}, args...)...))
		return err
	}
	program, err := exec.LookPath(cmp.Or(os.Getenv("ONCEWARD_TEST_REDIS"), "redis-server"))
	if err != nil {
		return fmt.Errorf("%w redis-server or Docker", errMissing)
	}
	local, err := newLocalServer("redis")
	if err != nil {
		return err
	}
	local.command = func() *exec.Cmd {
		return exec.Command(program, append([]string{"--bind", "127.0.0.1", "--port", strconv.Itoa(port), "--dir", local.dir}, args...)...)
	}
	r.server, r.Origin = local, ", as a local process"
	return local.Start(ctx)
}
