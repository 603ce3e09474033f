package main

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/onceward/onceward/internal/jars"
	"github.com/onceward/onceward/internal/process"
)

//go:embed debezium.xml
var debeziumPOM []byte

const workerProperties = `
bootstrap.servers=%s
listeners=%s
offset.storage.file.filename=%s
plugin.discovery=service_load
key.converter=org.apache.kafka.connect.storage.StringConverter
value.converter=org.apache.kafka.connect.storage.StringConverter
producer.enable.idempotence=true
producer.max.in.flight.requests.per.connection=5
`

// tuning is the settings that make Debezium best at one thing.
type tuning map[string]string

var (
	forThroughput = tuning{
		"max.batch.size": "8192", "max.queue.size": "32768", "poll.interval.ms": "5",
		"producer.override.batch.size": "262144", "producer.override.linger.ms": "20",
	}
	forLatency = tuning{"poll.interval.ms": "1", "producer.override.linger.ms": "0"}
)

// debezium is Kafka Connect, standalone. One JVM serves all runs, and so stays warm.
type debezium struct {
	dir, url, version string
	process           *process.Process
}

// warmDebezium starts Connect if it is not running, and has it drain a backlog that is not counted.
func (b *bench) warmDebezium(ctx context.Context) error {
	if b.debezium != nil {
		return nil
	}
	b.debezium = new(debezium)
	if err := b.debezium.start(ctx, b.kafka.Addr); err != nil {
		return fmt.Errorf("start Kafka Connect: %w", err)
	}
	s, err := b.drainByDebezium(ctx, b.usual(1_500_000), b.postgres.Addr)
	b.say("warming Debezium up: %s", s)
	return err
}

func (z *debezium) start(ctx context.Context, kafka string) error {
	libraries, err := jars.Fetch(ctx, "debezium", debeziumPOM)
	if err != nil {
		return err
	}
	port, err := process.FreePort()
	if err != nil {
		return err
	}
	if z.dir, err = os.MkdirTemp("", "onceward-debezium-"); err != nil {
		return err
	}
	z.url = "http://127.0.0.1:" + strconv.Itoa(port)
	properties := filepath.Join(z.dir, "worker.properties")
	if err := os.WriteFile(properties, fmt.Appendf(nil, workerProperties, kafka, z.url, filepath.Join(z.dir, "offsets")), 0o600); err != nil {
		return err
	}
	cmd := exec.Command("java", "-Xms2g", "-Xmx2g", "-XX:+UseParallelGC", "-XX:-UsePerfData", "-Djava.io.tmpdir="+z.dir,
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", filepath.Join(libraries, "*"),
		"org.apache.kafka.connect.cli.ConnectStandalone", properties)
	if z.process, err = process.Start(cmd, syscall.SIGKILL); err != nil {
		return err
	}
	return await(ctx, func() (bool, error) {
		if z.process.Exited() {
			return false, errors.New(z.process.Output())
		}
		answer, _ := z.call(ctx, http.MethodGet, "/connector-plugins", nil)
		var plugins []struct{ Class, Version string }
		_ = json.Unmarshal(answer, &plugins) // until it is up, there are none
		for _, plugin := range plugins {
			if plugin.Class == connectorClass {
				z.version = plugin.Version
			}
		}
		return z.version != "", nil
	})
}

func (z *debezium) close() {
	if z.process != nil {
		z.process.Stop(syscall.SIGKILL)
	}
	_ = os.RemoveAll(z.dir)
}

func (z *debezium) call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, z.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode >= http.StatusMultipleChoices {
		return nil, fmt.Errorf("%s %s at Kafka Connect: %s: %s", method, path, response.Status, answer)
	}
	return answer, err
}

const connectorClass = "io.debezium.connector.postgresql.PostgresConnector"

// addConnector has Debezium follow d from now on, and leaves the connector stopped.
func (d *database) addConnector(ctx context.Context, t tuning) error {
	b := d.bench
	target, err := pgconn.ParseConfig(d.url())
	if err != nil {
		return err
	}
	config := map[string]string{
		"connector.class":   connectorClass,
		"database.hostname": target.Host, "database.port": strconv.Itoa(int(target.Port)),
		"database.user": target.User, "database.password": target.Password, "database.dbname": d.name,
		"topic.prefix": d.name, "slot.name": d.name, "plugin.name": "pgoutput",
		"table.include.list": "public.debezium_outbox", "publication.autocreate.mode": "filtered",
		"snapshot.mode": "no_data", "extended.headers.enabled": "false",
		"transforms": "outbox", "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
		"transforms.outbox.route.topic.replacement": "${routedByValue}",
	}
	maps.Copy(config, t)
	body, _ := json.Marshal(config) // a map of strings always can be
	if _, err := b.debezium.call(ctx, http.MethodPut, "/connectors/"+d.name+"/config", body); err != nil {
		return err
	}

	// A connector has an offset to resume from only once it has sent something.
	probe, w := b.newName(), workload{messages: 1, keys: 1, bytes: 256}
	if err := b.createTopic(ctx, probe, 1); err != nil {
		return err
	}
	if err := d.awaitStreaming(ctx, true); err != nil {
		return err
	}
	if err := d.load(ctx, debeziumOutbox, probe, w); err != nil {
		return err
	}
	if err := b.check(ctx, probe, w); err != nil {
		return err
	}
	return d.stopConnector(ctx)
}

func (d *database) awaitStreaming(ctx context.Context, wanted bool) error {
	err := await(ctx, func() (bool, error) {
		n, err := d.count(ctx, `SELECT count(*) FROM pg_stat_activity
			WHERE datname = current_database() AND backend_type = 'walsender' AND query LIKE 'START_REPLICATION%'`)
		return err == nil && n > 0 == wanted, err
	})
	if err != nil {
		return fmt.Errorf("wait for Debezium: %w\n%s", err, d.bench.debezium.process.Output())
	}
	return nil
}

// stopConnector leaves the replication slot, behind which a backlog then grows.
func (d *database) stopConnector(ctx context.Context) error {
	if _, err := d.bench.debezium.call(ctx, http.MethodPut, "/connectors/"+d.name+"/stop", nil); err != nil {
		return err
	}
	return d.awaitStreaming(ctx, false)
}

// connector is the job of running a connector that was stopped.
func (d *database) connector(ctx context.Context) (sample, error) {
	z := d.bench.debezium
	before, err := usageOf(z.process)
	if err != nil {
		return nil, err
	}
	if _, err := z.call(ctx, http.MethodPut, "/connectors/"+d.name+"/resume", nil); err != nil {
		return nil, err
	}
	<-ctx.Done()
	after, err := usageOf(z.process)
	if err != nil {
		return nil, err
	}
	return sample{ownCPU: after[ownCPU] - before[ownCPU]}, d.stopConnector(context.WithoutCancel(ctx))
}
