-- +goose Up

-- A lane is a line of messages that must keep their order: one key of one topic, for the relay
-- or for one group. It is named by a hash of those. While a lane has a hold, its messages park.
-- Throughout, the consumer_group of the relay is ''.
CREATE TABLE onceward.hold (
    lane           uuid PRIMARY KEY,
    retry_at       timestamptz DEFAULT now(), -- of its first message; NULL if that is dead
    leased_until   timestamptz,               -- keeps others off while one process retries it
    head           bigint NOT NULL DEFAULT 0, -- where reading starts, past rows that are not yet vacuumed
    slow           boolean NOT NULL DEFAULT false, -- its first message has timed out in the handler
    consumer_group text COLLATE "C" NOT NULL,
    topic          text COLLATE "C" NOT NULL
);
CREATE INDEX hold_due ON onceward.hold (consumer_group, slow, retry_at);

CREATE SEQUENCE onceward.place CACHE 1;

-- Messages that have failed, and those behind them.
CREATE TABLE onceward.parked (
    lane           uuid NOT NULL,
    place          bigint NOT NULL DEFAULT nextval('onceward.place'),
    parked_at      timestamptz NOT NULL DEFAULT now(),
    attempts       integer NOT NULL DEFAULT 0,
    size           integer NOT NULL,
    consumer_group text COLLATE "C" NOT NULL,
    topic          text COLLATE "C" NOT NULL,
    message_id     text COLLATE "C" NOT NULL,
    key            bytea,
    error          text,

    -- The relay leaves the message where it is.
    outbox_id      uuid,

    -- A consumer stores it as the broker delivered it.
    claim_id       text COLLATE "C", -- its id in onceward.inbox
    broker_id      bytea,
    broker_time    timestamptz,
    partition      text,
    log_offset     bigint,
    headers        jsonb,            -- pairs of name and value, in base64
    payload        bytea,
    -- Why the message may be a duplicate, and whether an operator has said that it is not.
    doubt          text CHECK (doubt IN ('no id', 'reused id', 'age')),
    vouched        boolean NOT NULL DEFAULT false,

    PRIMARY KEY (lane, place)
);
CREATE UNIQUE INDEX parked_outbox_id ON onceward.parked (outbox_id) WHERE outbox_id IS NOT NULL;
-- Being an expression keeps the planner from reading a lane through it.
CREATE INDEX parked_place ON onceward.parked ((place + 0));
-- Counts them without reading their payloads. A batch shares its time, so the index stays small.
CREATE INDEX parked_count ON onceward.parked (consumer_group, topic, parked_at);

-- The parked messages that an operator gave up on. Retention leaves this record alone.
CREATE TABLE onceward.discarded (
    serial         uuid PRIMARY KEY DEFAULT onceward.uuid_v7(),
    discarded_at   timestamptz NOT NULL DEFAULT now(),
    discarded_by   text NOT NULL DEFAULT session_user,
    consumer_group text COLLATE "C" NOT NULL,
    topic          text COLLATE "C" NOT NULL,
    message_id     text COLLATE "C" NOT NULL,
    key            bytea,
    attempts       integer NOT NULL,
    error          text,
    erased_at      timestamptz -- since when it has no key or error
);

-- Logical replication copies rows and leaves sequences behind. New messages would then
-- be numbered before old ones, so both programs call this whenever they meet a server.
-- +goose StatementBegin
CREATE FUNCTION onceward.check_sequences() RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM onceward.pending WHERE stamp > (SELECT last_value - (NOT is_called)::integer FROM onceward.stamp))
        OR EXISTS (SELECT FROM onceward.parked WHERE place + 0 > (SELECT last_value - (NOT is_called)::integer FROM onceward.place))
    THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE =
            'a sequence of the schema onceward is behind its rows, as after a move by logical replication: '
            'run SELECT onceward.repair_sequences() as the owner of the schema';
    END IF;
END $$;
-- +goose StatementEnd
GRANT EXECUTE ON FUNCTION onceward.check_sequences TO PUBLIC;

-- Moves the sequences past their rows. Producers may already have drawn low stamps, so pending
-- messages are stamped again, in the order of the clock.
-- +goose StatementBegin
CREATE FUNCTION onceward.repair_sequences() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    LOCK onceward.pending, onceward.scheduled, onceward.parked IN EXCLUSIVE MODE;
    PERFORM setval('onceward.place', greatest(max(place), (SELECT last_value FROM onceward.place))) FROM onceward.parked;
    PERFORM setval('onceward.stamp', greatest(max(stamp), (SELECT last_value FROM onceward.stamp))) FROM onceward.pending;
    PERFORM setval('onceward.scheduled_stamp_seq', greatest(max(stamp), (SELECT last_value FROM onceward.scheduled_stamp_seq)))
    FROM onceward.scheduled;
    WITH old AS (DELETE FROM onceward.pending RETURNING *)
    INSERT INTO onceward.pending (stamped_at, id, size, topic) SELECT stamped_at, id, size, topic FROM old ORDER BY stamped_at, stamp;
END $$;
-- +goose StatementEnd

-- Queues the messages that were inserted while the trigger stamp_message was off, in the order
-- of their insertion, and returns how many. It reads the whole outbox and every receipt.
-- +goose StatementBegin
CREATE FUNCTION onceward.queue_stranded() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    queued bigint;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN -- an earlier snapshot would miss the last of them
        RAISE invalid_transaction_state USING MESSAGE = 'onceward.queue_stranded needs BEGIN ISOLATION LEVEL READ COMMITTED';
    END IF;
    SET CONSTRAINTS onceward.stamp_message, onceward.stamp_loaded_message IMMEDIATE; -- or this transaction's own would seem stranded
    PERFORM pg_advisory_xact_lock('onceward.receipt'::regclass::integer, 0); -- as republishing and erasure do
    WITH unqueued AS (
        SELECT * FROM onceward.outbox WHERE id IN (
            SELECT id FROM onceward.outbox EXCEPT SELECT id FROM onceward.pending EXCEPT SELECT id FROM onceward.scheduled
            EXCEPT SELECT outbox_id FROM onceward.parked EXCEPT SELECT unnest(ids) FROM onceward.receipt
        )
    ), erased AS (
        INSERT INTO onceward.receipt (settled_at, outcome, ids) SELECT clock_timestamp(), 'erased', ARRAY[id] FROM unqueued WHERE erased_at IS NOT NULL
    ), stranded AS (
        SELECT * FROM unqueued WHERE erased_at IS NULL
    ), later AS (
        INSERT INTO onceward.scheduled (deliver_at, id, size, topic)
        SELECT deliver_at, id, size, topic FROM stranded WHERE deliver_at > now() ORDER BY created_at
    ), due AS (
        INSERT INTO onceward.pending (id, size, topic)
        SELECT id, size, topic FROM stranded WHERE (deliver_at > now()) IS NOT TRUE ORDER BY greatest(created_at, deliver_at)
    )
    SELECT count(*) INTO queued FROM stranded;
    RETURN queued;
END $$;
-- +goose StatementEnd
