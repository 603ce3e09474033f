-- +goose Up

-- Every process checks the schema version at start-up, whatever its role.
GRANT SELECT ON onceward.schema_version TO PUBLIC;

-- A version 7 UUID: a random one whose first 48 bits are the time in milliseconds.
CREATE FUNCTION onceward.uuid_v7() RETURNS uuid LANGUAGE sql VOLATILE
RETURN (
    lpad(to_hex(floor(date_part('epoch', clock_timestamp()) * 1000)::bigint), 12, '0')
    || '7' || substr(gen_random_uuid()::text, 16)
)::uuid;
GRANT EXECUTE ON FUNCTION onceward.uuid_v7 TO PUBLIC;

-- Messages, immutable unless they are erased, and kept after publishing. The only table that a producer touches.
CREATE TABLE onceward.outbox (
    id              uuid PRIMARY KEY DEFAULT onceward.uuid_v7(),
    topic           text COLLATE "C" NOT NULL,
    key             text,
    key_bytes       bytea,
    -- json, because jsonb rewrites the text and bytea eats backslashes in a string.
    payload         json,
    payload_bytes   bytea,
    headers         jsonb,
    idempotency_key text COLLATE "C",
    deliver_at      timestamptz,
    created_at      timestamptz NOT NULL DEFAULT clock_timestamp(),
    caused_at       timestamptz, -- for a reply, the origin of the message that it answers
    erased_at       timestamptz, -- since when it has no key, payload or headers, and can never be sent
    -- Each republishing adds one, and each receipt that expires takes one away. Retention
    -- deletes the row only with its last receipt, so never while it waits to be sent again.
    republished     integer NOT NULL DEFAULT 0,
    -- The bytes of key, payload and headers. A trigger sets it. So an INSERT fails while the triggers
    -- are off, or a restore has yet to make them, where it would leave a message that is never stamped.
    size            integer CONSTRAINT outbox_triggers_are_enabled CHECK (size IS NOT NULL),
    -- Not a partial index, which ON CONFLICT (topic, idempotency_key) would not find.
    CONSTRAINT outbox_idempotency_key UNIQUE (topic, idempotency_key)
);

-- With a cache, sessions would draw stamps out of order.
CREATE SEQUENCE onceward.stamp CACHE 1;

-- A message is unpublished for as long as it has a row here, in onceward.scheduled or in onceward.parked.
-- Truncation is off because it takes a lock that would stall committing producers.
CREATE TABLE onceward.pending (
    stamp      bigint PRIMARY KEY DEFAULT nextval('onceward.stamp'),
    stamped_at timestamptz NOT NULL DEFAULT clock_timestamp(), -- places it among scheduled messages
    id         uuid NOT NULL,
    size       integer NOT NULL, -- lets the relay bound a batch in bytes before it reads any
    topic      text COLLATE "C" NOT NULL -- lets a backlog be counted without reading the outbox
) WITH (vacuum_truncate = off, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 50000);

-- Messages that were not due when they committed.
CREATE TABLE onceward.scheduled (
    deliver_at timestamptz NOT NULL,
    stamp      bigserial, -- not from onceward.stamp, where each would leave a gap in the relay's cursor
    id         uuid PRIMARY KEY,
    size       integer NOT NULL,
    topic      text COLLATE "C" NOT NULL
) WITH (vacuum_truncate = off);
CREATE INDEX scheduled_due ON onceward.scheduled (deliver_at, stamp);

-- What became of messages, and when: one row for each batch, with its ids in the order
-- they were sent. Retention counts from here.
CREATE TABLE onceward.receipt (
    settled_at timestamptz NOT NULL DEFAULT now(),
    serial     bigint GENERATED ALWAYS AS IDENTITY,
    outcome    text NOT NULL DEFAULT 'published' CHECK (outcome IN ('published', 'cancelled', 'discarded', 'erased')),
    ids        uuid[] NOT NULL,
    messages   integer NOT NULL GENERATED ALWAYS AS (cardinality(ids)) STORED, -- spares reading the ids
    PRIMARY KEY (settled_at, serial)
);
ALTER TABLE onceward.receipt ALTER ids SET STORAGE EXTERNAL; -- ids barely compress

-- Setting this sequence is a logged write that takes no row lock and leaves no dead row.
-- The relay commits one to learn that everything it has read is durable.
CREATE SEQUENCE onceward.flush;

-- Which relay is active. The lease only saves duplicates: no guarantee rests on it.
CREATE TABLE onceward.lease (
    only_row   boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    holder     uuid NOT NULL,
    name       text NOT NULL, -- host and process id
    renewed_at timestamptz NOT NULL DEFAULT now()
);

-- The two functions below run in every producer's transaction. PL/pgSQL prepares each
-- expression that it reaches anew in each transaction, so they reach as few as they can.

-- A trigger, because a CHECK constraint cannot say what is wrong and would copy
-- the payload into the error and the server's log.
-- +goose StatementBegin
CREATE FUNCTION onceward.validate_message() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    problem text;
BEGIN
    NEW.size := coalesce(octet_length(convert_to(NEW.key, 'UTF8')), 0) + coalesce(octet_length(convert_to(NEW.payload::text, 'UTF8')), 0);
    NEW.created_at := clock_timestamp();
    NEW.republished := 0;

    IF num_nonnulls(NEW.key_bytes, NEW.payload_bytes, NEW.headers, NEW.idempotency_key, NEW.deliver_at, NEW.erased_at) > 0 OR NEW.id IS NULL THEN
        NEW.id := coalesce(NEW.id, onceward.uuid_v7());
        NEW.size := NEW.size + coalesce(octet_length(NEW.key_bytes), 0) + coalesce(octet_length(NEW.payload_bytes), 0)
            + coalesce(octet_length(convert_to(NEW.headers::text, 'UTF8')), 0);
        problem := CASE
            WHEN NEW.key IS NOT NULL AND NEW.key_bytes IS NOT NULL THEN
                'set key or key_bytes, not both'
            WHEN NEW.payload IS NOT NULL AND NEW.payload_bytes IS NOT NULL THEN
                'set payload or payload_bytes, not both'
            WHEN NEW.idempotency_key = '' THEN
                'idempotency_key is empty: use NULL for none'
            WHEN octet_length(NEW.idempotency_key) > 1024 THEN
                format('idempotency_key takes %s bytes, over the limit of 1024', octet_length(NEW.idempotency_key))
            WHEN NEW.erased_at IS NOT NULL THEN
                'erased_at is set: an erased message cannot be enqueued'
            WHEN NEW.deliver_at = 'infinity' THEN
                'deliver_at is infinity, so the message would never be sent'
            WHEN jsonb_typeof(NEW.headers) NOT IN ('object', 'null') THEN
                format('headers must be a JSON object, not a JSON %s', jsonb_typeof(NEW.headers))
            WHEN NEW.headers ?| '{id, created_at, deliver_at, caused_at}' THEN
                'the header names "id", "created_at", "deliver_at" and "caused_at" are reserved'
            WHEN NEW.headers <> 'null' AND NEW.headers @? 'strict $.* ? (@.type() == "object" || @.type() == "array")' THEN
                'headers must be flat: a value cannot be an object or an array'
        END;
    END IF;
    IF problem IS NULL AND NEW.size <= 1000000
        AND octet_length(NEW.topic) <= 249 AND NEW.topic ~ '^(\.{0,2}[a-zA-Z0-9_-]|\.{3})[a-zA-Z0-9._-]*$'
    THEN
        RETURN NEW;
    END IF;

    RAISE check_violation USING SCHEMA = 'onceward', TABLE = 'outbox', MESSAGE = 'onceward.outbox: ' || CASE
        WHEN problem IS NOT NULL THEN
            problem
        WHEN NEW.size > 1000000 THEN
            format('key, payload and headers take %s bytes, over the limit of 1000000', NEW.size)
        WHEN NEW.topic IS NULL THEN
            'topic is required'
        ELSE
            format('topic %s is not valid: use 1 to 249 of a-z, A-Z, 0-9, ".", "_" and "-", and not "." or ".." alone',
                to_json(left(NEW.topic, 260)))
    END;
END $$;
-- +goose StatementEnd

-- Runs as the transaction commits, after it has taken its row locks. Transactions that
-- lock a common row therefore draw their stamps in commit order, wherever in the
-- transaction the INSERT stood. It runs as the owner so that producers need no other grant.
--
-- Setting search_path would cost a fifth of its time. So EVERY NAME in it, operators and
-- types included, is qualified: otherwise a producer could have its own code run as the owner.
-- +goose StatementBegin
CREATE FUNCTION onceward.stamp_message() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    IF NEW.deliver_at IS NOT NULL THEN
        IF pg_catalog.strpos(pg_catalog.current_setting('onceward.cancelled', true), NEW.id::pg_catalog.text) OPERATOR(pg_catalog.>) 0 THEN
            RETURN NEW; -- onceward.cancel withdrew it in this same transaction
        ELSIF NEW.deliver_at OPERATOR(pg_catalog.>) pg_catalog.clock_timestamp() THEN
            INSERT INTO onceward.scheduled (deliver_at, id, size, topic) VALUES (NEW.deliver_at, NEW.id, NEW.size, NEW.topic);
            RETURN NEW;
        END IF;
    END IF;
    INSERT INTO onceward.pending (id, size, topic) VALUES (NEW.id, NEW.size, NEW.topic);
    RETURN NEW;
END $$;
-- +goose StatementEnd
REVOKE EXECUTE ON FUNCTION onceward.stamp_message FROM PUBLIC;

-- Bulk loaders set session_replication_role = replica, which turns ordinary triggers off. So does a
-- logical replication worker. If that also brings the pending table, its messages were checked and
-- stamped at their source.
-- +goose StatementBegin
CREATE FUNCTION onceward.is_loading() RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN current_setting('session_replication_role') = 'replica' AND NOT EXISTS (
        SELECT FROM pg_stat_subscription s JOIN pg_subscription_rel r ON r.srsubid = s.subid
        WHERE s.pid = pg_backend_pid() AND r.srrelid = 'onceward.pending'::regclass
    );
END $$;
-- +goose StatementEnd
GRANT EXECUTE ON FUNCTION onceward.is_loading TO PUBLIC;

-- Loaders have triggers of their own, so that producers do not pay for the condition. It cannot be
-- in the function: since PostgreSQL 16, a replication worker may not even queue a deferred trigger.
-- A restore makes triggers in the order of their names, and validate_message must be last.
CREATE CONSTRAINT TRIGGER stamp_loaded_message AFTER INSERT ON onceward.outbox DEFERRABLE INITIALLY DEFERRED
    FOR EACH ROW WHEN (onceward.is_loading()) EXECUTE FUNCTION onceward.stamp_message();
CREATE CONSTRAINT TRIGGER stamp_message AFTER INSERT ON onceward.outbox DEFERRABLE INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION onceward.stamp_message();
CREATE TRIGGER validate_loaded_message BEFORE INSERT ON onceward.outbox
    FOR EACH ROW WHEN (onceward.is_loading()) EXECUTE FUNCTION onceward.validate_message();
CREATE TRIGGER validate_message BEFORE INSERT ON onceward.outbox
    FOR EACH ROW EXECUTE FUNCTION onceward.validate_message();

-- Withdraws a message that is not yet due, and says whether it did. Whoever may enqueue may cancel.
-- +goose StatementBegin
CREATE FUNCTION onceward.cancel(id uuid) RETURNS boolean LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    due    timestamptz;
    is_new boolean;
BEGIN
    IF NOT has_any_column_privilege(coalesce(nullif(current_setting('role'), 'none'), session_user), 'onceward.outbox', 'INSERT') THEN
        RAISE insufficient_privilege USING MESSAGE = 'onceward.cancel needs INSERT on onceward.outbox';
    END IF;
    SELECT o.deliver_at, o.created_at >= now() INTO due, is_new
    FROM onceward.outbox o WHERE o.id = cancel.id AND o.deliver_at > clock_timestamp();
    IF NOT FOUND THEN
        RETURN false;
    END IF;

    PERFORM FROM onceward.scheduled s WHERE s.id = cancel.id FOR UPDATE;
    -- The relay takes only rows that are due and that it can lock. So once this one is
    -- locked and still not due, the relay has not taken it and will not.
    IF due <= clock_timestamp() THEN
        RETURN false;
    ELSIF FOUND THEN
        DELETE FROM onceward.scheduled s WHERE s.id = cancel.id;
    ELSIF is_new AND NOT EXISTS (SELECT FROM onceward.receipt r WHERE r.settled_at >= now() AND cancel.id = ANY (r.ids)) THEN
        -- This transaction inserted it, so its stamp is still to come.
        PERFORM set_config('onceward.cancelled', concat(current_setting('onceward.cancelled', true), id), true);
    ELSE
        RETURN false;
    END IF;
    INSERT INTO onceward.receipt (settled_at, outcome, ids) VALUES (clock_timestamp(), 'cancelled', ARRAY[id]);
    RETURN true;
END $$;
-- +goose StatementEnd
GRANT EXECUTE ON FUNCTION onceward.cancel TO PUBLIC;

-- +goose StatementBegin
CREATE FUNCTION onceward.protect_unpublished() RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    unpublished boolean;
BEGIN
    IF current_setting('onceward.housekeeping', true) = 'on' THEN
        RETURN NULL; -- retention, republishing and erasure keep their own accounts, and must not pay for a scan of the backlog
    ELSIF TG_OP = 'TRUNCATE' THEN
        unpublished := EXISTS (SELECT FROM onceward.pending) OR EXISTS (SELECT FROM onceward.scheduled)
            OR EXISTS (SELECT FROM onceward.parked WHERE outbox_id IS NOT NULL);
    ELSE
        -- A row that this transaction inserted has no stamp yet, but is younger than now().
        unpublished := EXISTS (SELECT FROM touched WHERE created_at >= now())
            OR EXISTS (SELECT FROM touched JOIN onceward.pending USING (id))
            OR EXISTS (SELECT FROM touched JOIN onceward.scheduled USING (id))
            OR EXISTS (SELECT FROM touched JOIN onceward.parked ON outbox_id = touched.id);
    END IF;
    IF unpublished THEN
        RAISE restrict_violation USING SCHEMA = 'onceward', TABLE = 'outbox',
            MESSAGE = format('onceward.outbox: %s is refused because it reaches a message that is not yet published', TG_OP);
    END IF;
    RETURN NULL;
END $$;
-- +goose StatementEnd
REVOKE EXECUTE ON FUNCTION onceward.protect_unpublished FROM PUBLIC;

CREATE TRIGGER protect_from_update AFTER UPDATE ON onceward.outbox REFERENCING OLD TABLE AS touched
    FOR EACH STATEMENT EXECUTE FUNCTION onceward.protect_unpublished();
CREATE TRIGGER protect_from_delete AFTER DELETE ON onceward.outbox REFERENCING OLD TABLE AS touched
    FOR EACH STATEMENT EXECUTE FUNCTION onceward.protect_unpublished();
CREATE TRIGGER protect_from_truncate AFTER TRUNCATE ON onceward.outbox
    FOR EACH STATEMENT EXECUTE FUNCTION onceward.protect_unpublished();

ALTER TABLE onceward.outbox
    ENABLE REPLICA TRIGGER stamp_loaded_message,
    ENABLE REPLICA TRIGGER validate_loaded_message,
    ENABLE ALWAYS TRIGGER protect_from_update,
    ENABLE ALWAYS TRIGGER protect_from_delete,
    ENABLE ALWAYS TRIGGER protect_from_truncate;
