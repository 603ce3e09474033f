package testenv

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/testcontainers/testcontainers-go"

	"github.com/onceward/onceward/internal/jars"
	"github.com/onceward/onceward/internal/process"
)

// RocketMQ is a name server and one broker. A proxy stands before the broker, and a crash takes at least that.
type RocketMQ struct {
	Node
	// NameServer and BrokerAddr are host:port. The name server sends clients to the proxy, if there is one.
	NameServer, BrokerAddr string

	settings map[string]string
	tool     func(ctx context.Context, args ...string) ([]byte, error)
}

// SharedRocketMQ returns the server that a package's tests have in common.
var SharedRocketMQ = inCommon(NewRocketMQ)

// OwnRocketMQ starts a server for one test.
func OwnRocketMQ(t testing.TB, o Options) *RocketMQ { return own(t, NewRocketMQ, o) }

// NewRocketMQ starts a server, for the caller to close.
func NewRocketMQ(ctx context.Context, o Options) (*RocketMQ, error) {
	r := new(RocketMQ)
	if err := r.started(ctx, r.start(ctx, o)); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *RocketMQ) start(ctx context.Context, o Options) error {
	docker, err := o.useDocker(ctx, rocketMQImage())
	if err != nil {
		return err
	}
	ports, err := freePorts(2)
	for err == nil && dialable(loopback(ports[1]-2)) == nil { // the broker listens there too
		ports, err = freePorts(2)
	}
	if err != nil {
		return err
	}
	r.NameServer, r.BrokerAddr = loopback(ports[0]), loopback(ports[1])
	r.URL, r.ping = "rocketmq://"+r.NameServer, r.registered
	// A broker advertises the port that it listens on, so its proxy needs another address.
	front, err := r.front(o, fmt.Sprintf("127.0.0.2:%d", ports[1]), r.BrokerAddr)
	if err != nil {
		return err
	}
	advertised, _, _ := net.SplitHostPort(front)
	r.settings = map[string]string{
		"brokerName": "a", "brokerIP1": advertised, "brokerIP2": "127.0.0.1", "listenPort": strconv.Itoa(ports[1]), "namesrvAddr": r.NameServer,
		"flushDiskType": "SYNC_FLUSH", "cleanFileForciblyEnable": "false",
		// On a busy machine a request waits longer than 200 ms.
		"brokerFastFailureEnable": "false",
		// Small files, and no timers.
		"mappedFileSizeCommitLog": strconv.Itoa(64 << 20), "maxHashSlotNum": "100000", "maxIndexNum": "2000000", "timerWheelEnable": "false",
	}
	maps.Copy(r.settings, o.Settings)
	if !docker {
		return r.startLocal(ctx, o, ports[0])
	}

	r.Origin, r.settings["namesrvAddr"] = "RocketMQ from the image "+rocketMQImage()+", through testcontainers", "127.0.0.1:9876"
	r.server, err = runContainer(ctx, rocketMQImage(), map[int]int{9876: ports[0], ports[1]: ports[1]},
		testcontainers.WithFiles(testcontainers.ContainerFile{
			Reader: bytes.NewReader(configuration(r.settings, nil)), ContainerFilePath: "/tmp/broker.conf", FileMode: 0o644,
		}),
		testcontainers.WithEnv(map[string]string{"JAVA_OPT_EXT": "-Xms256m -Xmx768m -Xmn128m"}),
		testcontainers.WithCmd("sh", "-c", "sh mqnamesrv & exec sh mqbroker -c /tmp/broker.conf"))
	r.tool = func(ctx context.Context, args ...string) ([]byte, error) {
		return r.server.(dockerServer).run(ctx, slices.Concat([]string{"sh", "mqadmin"}, args, []string{"-n", "127.0.0.1:9876"})...)
	}
	return err
}

//go:embed rocketmq/NoReplication.java
var noReplication []byte

func (r *RocketMQ) startLocal(ctx context.Context, o Options, nameServerPort int) error {
	if _, err := exec.LookPath("javac"); err != nil || !HasJava() {
		return fmt.Errorf("%w Docker, or a JDK 17 or later with Maven, for RocketMQ", errMissing)
	}
	libraries, err := jars.RocketMQ(ctx)
	if err != nil {
		return err
	}
	local, err := newLocalServer("rocketmq")
	if err != nil {
		return err
	}
	r.server, r.Origin = local, "RocketMQ "+jars.RocketMQVersion()+" from Maven Central, as local processes"
	in := func(name string) string { return filepath.Join(local.dir, name) }
	r.settings["bindAddress"], r.settings["storePathRootDir"] = "127.0.0.1", in("store")
	classPath := in("classes") + ":" + filepath.Join(libraries, "*")
	if err := errors.Join(
		os.MkdirAll(in("classes/META-INF/service"), 0o700),
		os.WriteFile(in("classes/META-INF/service/org.apache.rocketmq.store.ha.HAService"), []byte("onceward.NoReplication\n"), 0o600),
		os.WriteFile(in("NoReplication.java"), noReplication, 0o600),
		os.WriteFile(in("namesrv.conf"), fmt.Appendf(nil, "bindAddress=127.0.0.1\nlistenPort=%d\n", nameServerPort), 0o600),
		os.WriteFile(in("broker.conf"), configuration(r.settings, nil), 0o600),
	); err != nil {
		return err
	}
	compile := exec.CommandContext(ctx, "javac", "-proc:none", "-Xlint:all,-path", "-Werror", "-cp", classPath, "-d", in("classes"), in("NoReplication.java"))
	if output, err := compile.CombinedOutput(); err != nil {
		return fmt.Errorf("javac: %w\n%s", err, output)
	}

	command := func(jvm []string, args ...string) *exec.Cmd {
		return exec.Command("java", slices.Concat(jvm, []string{
			"-XX:-UsePerfData", "-Dfile.encoding=UTF-8", "-Djava.net.preferIPv4Stack=true",
			"-Drocketmq.home.dir=" + local.dir, "-Duser.home=" + local.dir, "-Djava.io.tmpdir=" + local.dir,
			"--add-exports=java.base/sun.nio.ch=ALL-UNNAMED", "--add-opens=java.base/java.nio=ALL-UNNAMED",
			"--add-opens=java.base/jdk.internal.ref=ALL-UNNAMED", "-cp", classPath,
		}, args)...)
	}
	jvm := quickJVM
	if o.Full {
		jvm = fullJVM
	}
	local.command = func() *exec.Cmd {
		return command(slices.Concat(jvm, o.JVM), "org.apache.rocketmq.broker.BrokerStartup", "-c", in("broker.conf"))
	}
	r.tool = func(_ context.Context, args ...string) ([]byte, error) {
		return command(quickJVM, slices.Concat([]string{"org.apache.rocketmq.tools.command.MQAdminStartup"}, args, []string{"-n", r.NameServer})...).CombinedOutput()
	}
	nameServer := command(quickJVM, "org.apache.rocketmq.namesrv.NamesrvStartup", "-c", in("namesrv.conf"))
	if local.companion, err = process.Start(nameServer, syscall.SIGKILL); err != nil {
		return err
	}
	// A broker that finds no name server tries again only after ten seconds.
	waiting := Node{server: &localServer{process: local.companion}, ping: func(context.Context) error { return dialable(r.NameServer) }}
	if err := waiting.await(ctx); err != nil {
		return err
	}
	return local.Start(ctx)
}

// Configure changes a setting of the running broker, which keeps it.
func (r *RocketMQ) Configure(ctx context.Context, name, value string) error {
	if output, err := r.tool(ctx, "updateBrokerConfig", "-b", r.BrokerAddr, "-k", name, "-v", value); err != nil || !bytes.Contains(output, []byte("success")) {
		return fmt.Errorf("mqadmin updateBrokerConfig: %w\n%s", err, output)
	}
	return nil
}
