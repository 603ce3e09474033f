package tests

import (
	"flag"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/onceward/onceward/internal/testenv"
)

var picture = flag.String("picture", "", "where TestDashboardPicture writes its screenshot")

// billing fails in three ways, and takes a while over each message.
const billing = `
CREATE TABLE invoice (order_id int, total numeric CONSTRAINT total_is_positive CHECK (total > 0));
CREATE FUNCTION bill(m onceward.message) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF m.payload->>'currency' = 'XTS' THEN
        RAISE 'no exchange rate from XTS to EUR for order %', m.payload->>'order';
    END IF;
    INSERT INTO invoice VALUES ((m.payload->>'order')::int, (m.payload->>'total')::numeric);
    PERFORM pg_sleep(0.002);
END $$`

const placeOrders = `
INSERT INTO onceward.outbox (topic, key, headers, payload)
SELECT (ARRAY['orders', 'orders', 'orders', 'payments', 'payments', 'refunds'])[1 + n % 6], 'order-' || n, '{"source": "checkout"}',
    json_build_object('order', n, 'currency', CASE WHEN n % 997 = 0 THEN 'XTS' ELSE 'EUR' END,
        'total', CASE WHEN n % 3001 = 0 THEN '-4.50' WHEN n % 8009 = 0 THEN '12,90' ELSE (5 + n % 200) || '.90' END)
FROM generate_series($1::int, $2::int) n`

// trade places orders for a time, at a rate that drifts and has two rushes.
func (s *system) trade(span time.Duration) {
	const tick = 100 * time.Millisecond
	began, next := time.Now(), 100_000
	for ticks := time.Tick(tick); time.Since(began) < span; <-ticks {
		at := time.Since(began).Seconds()
		rush := func(peak, width float64) float64 { return math.Exp(-math.Pow((at-peak*span.Seconds())/width, 2)) }
		rate := 220 + 50*math.Sin(at/9) + 750*rush(0.3, 7) + 450*rush(0.72, 10)
		n := int(rate * tick.Seconds() * (0.6 + 0.8*rand.Float64()))
		s.Do(placeOrders, next+1, next+n)
		next += n
	}
}

// TestDashboardPicture is "make picture".
func TestDashboardPicture(t *testing.T) {
	if *picture == "" {
		t.Skip("needs -picture")
	}
	s := systemAt(t, testenv.SharedRedis(t).URL)
	s.Do(billing)
	s.relay()
	consumer := launch(t, command("consumer", append([]string{
		"run", "--database", s.URL, "--broker", s.broker(), "--group", "billing", "--topic", "orders,payments,refunds",
		"--function", "bill", "--workers", "2", "--max-attempts", "7",
	}, listening...)...)).awaitLog("consumer started")
	b := newBrowser(t)
	b.prefer("dark")
	b.do(chromedp.EmulateViewport(1400, 944, chromedp.EmulateScale(1.5)))
	b.open(consumer.origin())
	s.trade(150 * time.Second)
	b.awaitCount(3, "#failures li")
	b.screenshot(*picture)
	b.requireQuiet(consumer.origin())
}
