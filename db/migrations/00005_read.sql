-- +goose Up

-- The relay's read, which it makes back to back while messages flow. These are functions because
-- their plans are kept, even behind a pooler that rules out prepared statements.

-- Reads the spans of stamps $1 to $2 in order, stopping after $3 rows or the row that reaches $4 bytes.
-- +goose StatementBegin
CREATE FUNCTION onceward.read_pending(bigint[], bigint[], integer, integer) RETURNS TABLE (
    stamp bigint, stamped_at timestamptz, id uuid, size integer, topic text, key bytea, payload bytea, headers bytea,
    created_at timestamptz, deliver_at timestamptz, caused_at timestamptz
) LANGUAGE plpgsql SET work_mem = '16MB' AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY SELECT p.stamp, p.stamped_at, p.id, p.size, o.topic,
        coalesce(o.key_bytes, convert_to(o.key, 'UTF8')),
        coalesce(o.payload_bytes, convert_to(o.payload::text, 'UTF8')),
        convert_to(o.headers::text, 'UTF8'), o.created_at, o.deliver_at, o.caused_at
    FROM (
        SELECT *, sum(size) OVER (ORDER BY stamp ROWS UNBOUNDED PRECEDING) - size AS bytes_before
        FROM (
            SELECT p.* FROM unnest($1, $2) span (first, last), LATERAL (
                SELECT stamp, stamped_at, id, size FROM onceward.pending
                WHERE stamp BETWEEN span.first AND span.last ORDER BY stamp LIMIT $3
            ) p
            ORDER BY stamp LIMIT $3
        ) p
    ) p
    LEFT JOIN LATERAL (SELECT * FROM onceward.outbox WHERE id = p.id OFFSET 0) o ON true
    WHERE p.bytes_before < $4
    ORDER BY p.stamp;

    -- A row can be visible before it is durable, if its writer committed asynchronously.
    -- This makes the transaction a write, whose commit flushes the log past everything it saw.
    IF FOUND THEN
        PERFORM setval('onceward.flush', 1);
    END IF;
END $$;
-- +goose StatementEnd

-- Follows read_pending, so that it sees the hold of any message that another relay took from that
-- read by parking it. It returns the first due time from $1 on, and whether a hold is due: NULL if there is none.
-- +goose StatementBegin
CREATE FUNCTION onceward.outlook(timestamptz, OUT next_due timestamptz, OUT hold_due boolean) LANGUAGE plpgsql AS $$
BEGIN
    SELECT deliver_at INTO next_due FROM onceward.scheduled WHERE deliver_at >= $1 ORDER BY deliver_at LIMIT 1;
    SELECT coalesce(retry_at <= now(), false) INTO hold_due
    FROM onceward.hold WHERE consumer_group = '' AND NOT slow ORDER BY retry_at LIMIT 1;
END $$;
-- +goose StatementEnd

GRANT EXECUTE ON FUNCTION onceward.read_pending, onceward.outlook TO PUBLIC;
