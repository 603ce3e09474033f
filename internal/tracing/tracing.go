// Package tracing carries an OpenTelemetry trace with a message, in W3C's headers.
// Spans go to the global tracer provider. Without one, the headers travel unchanged.
package tracing

import (
	"context"
	"maps"
	"slices"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/onceward/onceward/broker"
)

const parentHeader, stateHeader = "traceparent", "tracestate"

func start(ctx context.Context, verb, operation, topic string, kind trace.SpanKind, more ...attribute.KeyValue) (context.Context, trace.Span) {
	return otel.Tracer("github.com/onceward/onceward").Start(ctx, verb+" "+topic, trace.WithSpanKind(kind), trace.WithAttributes(append(more,
		attribute.String("messaging.system", "onceward"), attribute.String("messaging.destination.name", topic),
		attribute.String("messaging.operation.name", verb), attribute.String("messaging.operation.type", operation),
	)...))
}

func messageID(id string) attribute.KeyValue { return attribute.String("messaging.message.id", id) }

// Enqueue starts a message's span within ctx, and returns its headers with the trace in
// them. If they name a trace already, they stay as they are, and the span is nil.
func Enqueue(ctx context.Context, id, topic string, headers map[string]string) (trace.Span, map[string]string) {
	if _, given := headers[parentHeader]; given {
		return nil, headers
	}
	ctx, span := start(ctx, "enqueue", "create", topic, trace.SpanKindProducer, messageID(id))
	if !span.SpanContext().IsValid() {
		return nil, headers
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	maps.Copy(carrier, headers)
	return span, carrier
}

// remote returns the trace that headers name, or nil.
func remote(headers broker.Headers) context.Context {
	parent := headers.Get(parentHeader)
	if parent == nil {
		return nil
	}
	carrier := propagation.MapCarrier{parentHeader: string(parent), stateHeader: string(headers.Get(stateHeader))}
	if ctx := (propagation.TraceContext{}).Extract(context.Background(), carrier); trace.SpanContextFromContext(ctx).IsValid() {
		return ctx
	}
	return nil
}

// Publish starts a span if m is in a trace, and otherwise returns nil. m gets new headers, which name that span.
func Publish(m *broker.Message) trace.Span {
	ctx := remote(m.Headers)
	if ctx == nil {
		return nil
	}
	ctx, span := start(ctx, "publish", "send", m.Topic, trace.SpanKindProducer, messageID(m.ID))
	if span.IsRecording() {
		carrier := propagation.MapCarrier{}
		propagation.TraceContext{}.Inject(ctx, carrier)
		m.Headers = slices.Clone(m.Headers)
		m.Headers[slices.IndexFunc(m.Headers, func(h broker.Header) bool { return h.Name == parentHeader })].Value = []byte(carrier[parentHeader])
	}
	return span
}

// Process starts the span of one run of a handler if headers name a trace, and otherwise returns nil.
func Process(group, id, topic string, attempt int, headers broker.Headers) trace.Span {
	ctx := remote(headers)
	if ctx == nil {
		return nil
	}
	_, span := start(ctx, "process", "process", topic, trace.SpanKindConsumer, messageID(id),
		attribute.String("messaging.consumer.group.name", group), attribute.Int("onceward.attempt", attempt))
	return span
}

// End ends a span, unless it is nil. If err is set, describe returns as much of it as may be exported.
func End(span trace.Span, err error, describe func() string) {
	if span == nil {
		return
	}
	if err != nil && span.IsRecording() {
		span.SetStatus(codes.Error, describe())
	}
	span.End()
}
