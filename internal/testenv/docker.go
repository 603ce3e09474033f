package testenv

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/testcontainers/testcontainers-go"
	tcexec "github.com/testcontainers/testcontainers-go/exec"
)

// The defaults are those of docker-compose.yml, and so are the variables.
func postgresImage() string { return cmp.Or(os.Getenv("ONCEWARD_POSTGRES_IMAGE"), "postgres:18") }
func kafkaImage() string    { return cmp.Or(os.Getenv("ONCEWARD_KAFKA_IMAGE"), "apache/kafka:4.4.0") }
func rabbitMQImage() string { return cmp.Or(os.Getenv("ONCEWARD_RABBITMQ_IMAGE"), "rabbitmq:4.2") }
func redisImage() string    { return cmp.Or(os.Getenv("ONCEWARD_REDIS_IMAGE"), "redis:8") }
func rocketMQImage() string {
	return cmp.Or(os.Getenv("ONCEWARD_ROCKETMQ_IMAGE"), "apache/rocketmq:5.3.3")
}

// useDocker reports whether to run image. It is an error only if Docker was
// asked for and cannot provide it.
func useDocker(ctx context.Context, image string) (bool, error) {
	switch mode := os.Getenv("ONCEWARD_TEST_SERVERS"); mode {
	case "":
		return provide(ctx, image) == nil, nil
	case "docker":
		return true, provide(ctx, image)
	case "local", "fake":
		return false, nil
	default:
		return false, fmt.Errorf("ONCEWARD_TEST_SERVERS is %q, not docker, local or fake", mode)
	}
}

func provide(ctx context.Context, image string) error {
	provider, err := testcontainers.NewDockerProvider()
	if err != nil {
		return err
	}
	defer provider.Close()
	images, err := provider.ListImages(ctx)
	if err != nil || slices.ContainsFunc(images, func(i testcontainers.ImageInfo) bool { return i.Name == image }) {
		return err
	}
	return provider.PullImage(ctx, image)
}

type dockerServer struct{ testcontainers.Container }

// runContainer maps the container's ports to fixed ones on loopback, which it keeps when it restarts.
func runContainer(ctx context.Context, image string, hostPorts map[int]int, opts ...testcontainers.ContainerCustomizer) (server, error) {
	bindings := network.PortMap{}
	for port, hostPort := range hostPorts {
		exposed := strconv.Itoa(port) + "/tcp"
		opts = append(opts, testcontainers.WithExposedPorts(exposed))
		bindings[network.MustParsePort(exposed)] = []network.PortBinding{{HostIP: netip.MustParseAddr("127.0.0.1"), HostPort: strconv.Itoa(hostPort)}}
	}
	c, err := testcontainers.Run(ctx, image,
		append(opts, testcontainers.WithHostConfigModifier(func(config *container.HostConfig) { config.PortBindings = bindings }))...)
	if err != nil {
		_ = testcontainers.TerminateContainer(c)
		return nil, fmt.Errorf("run %s: %w", image, err)
	}
	return dockerServer{c}, nil
}

func (s dockerServer) Crash() { _ = s.Stop(context.Background(), new(time.Duration(0))) }
func (s dockerServer) Close() { _ = s.Terminate(context.Background(), testcontainers.StopTimeout(0)) }

// run runs a command in the container, and returns what it printed.
func (s dockerServer) run(ctx context.Context, args ...string) ([]byte, error) {
	code, reader, err := s.Exec(ctx, args, tcexec.Multiplexed())
	if err != nil {
		return nil, err
	}
	output, err := io.ReadAll(reader)
	if err == nil && code != 0 {
		err = fmt.Errorf("exit status %d", code)
	}
	return output, err
}
