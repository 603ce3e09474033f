package tests

import (
	"context"
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/onceward/onceward/broker/kafka"
	"github.com/onceward/onceward/inbox"
	"github.com/onceward/onceward/internal/testenv"
	"github.com/onceward/onceward/outbox"
)

const traceID, rootID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"

type span struct{ Service, Name, Trace, ID, Parent, Error string }

// collector takes OTLP over HTTP.
type collector struct {
	mu    sync.Mutex
	spans []span
}

func newCollector(t *testing.T) (c *collector, url string) {
	c = new(collector)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var request collectorpb.ExportTraceServiceRequest
		if body, err := io.ReadAll(r.Body); err != nil || !assert.NoError(t, proto.Unmarshal(body, &request)) {
			return
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, resource := range request.ResourceSpans {
			var service string
			for _, a := range resource.Resource.Attributes {
				if a.Key == "service.name" {
					service = a.Value.GetStringValue()
				}
			}
			for _, s := range resource.ScopeSpans[0].Spans {
				c.spans = append(c.spans, span{
					service, s.Name, hex.EncodeToString(s.TraceId), hex.EncodeToString(s.SpanId), hex.EncodeToString(s.ParentSpanId), s.Status.GetMessage(),
				})
			}
		}
	}))
	t.Cleanup(server.Close)
	return c, server.URL
}

func (c *collector) children(parent, name string) []span {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.spans), func(s span) bool { return s.Parent != parent || s.Name != name || s.Trace != traceID })
}

func (s *system) enqueueTraced(payload, traceparent string) {
	s.Do(`INSERT INTO onceward.outbox (topic, payload, headers) VALUES ($1, to_json($2::text), jsonb_build_object('traceparent', $3::text))`,
		s.topic.Name, payload, traceparent)
}

func TestATraceWrittenInSQLIsExportedThroughBothPrograms(t *testing.T) {
	onEveryBroker(t, func(s *system, _ bool) {
		c, url := newCollector(s.t)
		s.Do(picky + `; CREATE FUNCTION answer(m onceward.message) RETURNS void LANGUAGE sql AS $$
			SELECT handle(m); SELECT onceward.reply(m, 'replies', deliver_at => now() + '1 day') $$`)
		start := func(name string, variables []string, args ...string) program {
			cmd := command(name, append([]string{"run", "--database", s.URL, "--broker", s.broker(), "--max-attempts", "1"}, args...)...)
			cmd.Env = append(append(cmd.Env, variables...), "OTEL_EXPORTER_OTLP_ENDPOINT="+url)
			return launch(s.t, cmd).awaitLog(name + " started")
		}
		consumer := start("consumer", []string{"OTEL_SERVICE_NAME=billing"}, "--group", s.group, "--topic", s.topic.Name, "--function", "answer", "--batch-size", "1")
		relay := start("relay", nil)
		s.enqueueTraced("good", "00-"+traceID+"-"+rootID+"-01")
		s.enqueueTraced("bad diagnosis", "00-"+traceID+"-1111111111111111-01")
		s.enqueueTraced("not sampled", "00-"+traceID+"-2222222222222222-00")
		s.enqueueTraced("malformed", "nonsense")
		s.AwaitCount(3, "effect")
		s.AwaitCount(1, deadHolds)
		relay.terminate() // which exports what is left
		consumer.terminate()

		// A topic that the broker has yet to make costs a span for each try.
		processed := func(root string) (published, processed span) {
			for _, published := range c.children(root, "publish "+s.topic.Name) {
				if runs := c.children(published.ID, "process "+s.topic.Name); len(runs) > 0 {
					return published, runs[0]
				}
			}
			require.Fail(s.t, "the trace is broken", "%v", c.spans)
			return
		}
		published, run := processed(rootID)
		require.Equal(s.t, []string{"onceward-relay", "billing", ""}, []string{published.Service, run.Service, run.Error})
		require.Equal(s.t, 1, s.Count("onceward.outbox WHERE topic = 'replies' AND headers ->> 'traceparent' = $1", "00-"+traceID+"-"+published.ID+"-01"))
		_, run = processed("1111111111111111")
		require.Contains(s.t, run.Error, "[payload]")
		require.NotContains(s.t, run.Error, "diagnosis")
		require.Empty(s.t, c.children("2222222222222222", "publish "+s.topic.Name))
	})
}

func TestWithoutAnExporterATraceTravelsUnchanged(t *testing.T) {
	t.Parallel()
	s := newSystem(t, testenv.NewTopic(t, 1))
	s.enqueueTraced("1", "00-"+traceID+"-"+rootID+"-01")
	s.relay()
	s.consumer()
	s.AwaitCount(1, "effect WHERE headers ->> 'traceparent' = $1", "00-"+traceID+"-"+rootID+"-01")
}

// It is not parallel, since the tracer provider is the whole process's.
func TestOneTraceRunsFromEnqueueIntoAGoHandler(t *testing.T) {
	recorder := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
	otel.SetTracerProvider(provider)
	defer otel.SetTracerProvider(noop.NewTracerProvider())

	s := newSystem(t, testenv.NewTopic(t, 1))
	ctx, request := provider.Tracer("shop").Start(t.Context(), "checkout")
	tx, headers := s.Tx(), map[string]string{"kept": "yes"}
	must(outbox.Enqueue(ctx, tx, outbox.Message{Topic: s.topic.Name, Headers: headers}))
	require.NoError(t, tx.Commit(ctx))
	require.Len(t, headers, 1, "the caller's map is left alone")
	request.End()

	b := must(kafka.Open(s.broker(), testenv.Logger(t)))
	defer b.Close()
	defer testenv.Go(t, (&outbox.Relay{Pool: s.Pool, Publisher: b, Logger: testenv.Logger(t)}).Run)()
	work := func(ctx context.Context) error {
		_, own := provider.Tracer("billing").Start(ctx, "charge")
		own.End()
		return ctx.Err()
	}
	for i, c := range []inbox.Consumer{
		{Handler: func(ctx context.Context, _ pgx.Tx, _ inbox.Message) error { return work(ctx) }},
		{BatchHandler: func(ctx context.Context, _ pgx.Tx, msgs []inbox.Message) error { return work(msgs[0].Context(ctx)) }},
		{ExternalHandler: func(ctx context.Context, _ inbox.Message) error { return work(ctx) }},
	} {
		s.group = testenv.Name("group")
		stop := s.embed(c)
		s.AwaitCount(i+1, "onceward.inbox")
		stop()
	}
	s.awaitPublished()

	spans, charges := map[trace.SpanID]sdktrace.ReadOnlySpan{}, 0
	for _, span := range recorder.Ended() {
		spans[span.SpanContext().SpanID()] = span
	}
	for _, span := range spans {
		var line []string
		for ; span != nil; span = spans[span.Parent().SpanID()] {
			line = append(line, span.Name())
		}
		if line[0] == "charge" {
			charges++
			require.Equal(t, []string{"charge", "process " + s.topic.Name, "publish " + s.topic.Name, "enqueue " + s.topic.Name, "checkout"}, line)
		}
	}
	require.Equal(t, 3, charges)
}
