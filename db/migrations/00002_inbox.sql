-- +goose Up

-- The messages that each group has handled. A row commits together with the message's
-- effect, so the primary key is what makes the effect happen once.
CREATE TABLE onceward.inbox (
    -- NULL while the message is parked. For a discarded one, when that was.
    handled_at     timestamptz DEFAULT now(),
    -- When the message fell due, or the latest broker timestamp among its deliveries.
    -- NULL for ids from onceward.claim.
    origin_at      timestamptz,
    -- The first 8 bytes of a SHA-256 over key and payload, which tell a duplicate from another
    -- message that reuses the id. NULL where the user has said what identity means.
    fingerprint    bigint,
    -- How often a consumer has seen the message. All but the first were dropped as duplicates.
    deliveries     integer NOT NULL DEFAULT 1,
    message_id     text COLLATE "C" NOT NULL,
    consumer_group text COLLATE "C" NOT NULL,
    topic          text COLLATE "C" NOT NULL,
    -- The id comes first, so that most comparisons end at the first column.
    CONSTRAINT inbox_once PRIMARY KEY (message_id, consumer_group, topic)
);

-- An id expires when both of its times are old, so a message dated in the future keeps its id.
CREATE INDEX inbox_expiry ON onceward.inbox (consumer_group, greatest(handled_at, origin_at))
    WHERE origin_at IS NOT NULL AND handled_at IS NOT NULL;
CREATE INDEX inbox_claimed ON onceward.inbox (consumer_group, handled_at) WHERE origin_at IS NULL;

-- The topics that each group has started on.
CREATE TABLE onceward.subscription (
    consumer_group text COLLATE "C" NOT NULL,
    topic          text COLLATE "C" NOT NULL,
    -- The latest origin among the ids that have been pruned. An unknown id no later than
    -- this may have been handled before.
    pruned_to      timestamptz,
    -- Counts seeks and resets, so that a consumer that slept through one finds out.
    generation     integer NOT NULL DEFAULT 0,
    created_at     timestamptz NOT NULL DEFAULT now(),
    since          timestamptz, -- if its start left out the messages before this time
    adopted        boolean NOT NULL DEFAULT false, -- or some of them: it went on from another program's offsets
    -- How the consumer that started last was set up, for doctor and audit.
    retention      interval,    -- NULL for ever
    tags           text[],
    id_from        boolean NOT NULL DEFAULT false,
    PRIMARY KEY (consumer_group, topic)
);

-- Where each group stands. Being in this database, it is restored together with the effects.
CREATE TABLE onceward.position (
    consumer_group text COLLATE "C" NOT NULL,
    topic          text COLLATE "C" NOT NULL,
    partition      text COLLATE "C" NOT NULL, -- of one incarnation of the topic
    next_offset    bigint NOT NULL,
    finished       int8multirange NOT NULL DEFAULT '{}', -- every offset that was ever handled or parked
    PRIMARY KEY (consumer_group, topic, partition)
);

-- What a worker is about to hand to the handler. A row that stays was left by a process that died.
CREATE TABLE onceward.running (
    instance       uuid NOT NULL,
    serial         bigint NOT NULL, -- a key that was used again would pile up dead rows under an old snapshot
    consumer_group text COLLATE "C" NOT NULL,
    topics         text[] COLLATE "C" NOT NULL,
    message_ids    text[] COLLATE "C" NOT NULL,
    exclusive      boolean NOT NULL, -- no other handler was running in that process
    started_at     timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (instance, serial)
);
ALTER TABLE onceward.running ALTER message_ids SET STORAGE EXTERNAL; -- too short-lived to be worth compressing

-- The argument of a function given to "consumer run --function".
CREATE TYPE onceward.message AS (
    id            text,
    topic         text,
    key           text,
    key_bytes     bytea,
    payload       jsonb,
    payload_bytes bytea,
    headers       jsonb,
    created_at    timestamptz,
    attempt       integer
);

-- Makes the current transaction wait for the disk at commit, and leaves a stronger setting alone.
-- +goose StatementBegin
CREATE FUNCTION onceward.commit_durably() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
END $$;
-- +goose StatementEnd

-- True the first time that a group claims a message. While another transaction holds
-- the same claim, it waits to see whether that one commits.
-- +goose StatementBegin
CREATE FUNCTION onceward.claim(consumer_group text, topic text, message_id text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF coalesce(octet_length(consumer_group), 0) NOT BETWEEN 1 AND 255 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'onceward.claim: the group must be 1 to 255 bytes long';
    ELSIF coalesce(octet_length(topic), 0) NOT BETWEEN 1 AND 255 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'onceward.claim: the topic must be 1 to 255 bytes long';
    ELSIF coalesce(message_id, '') = '' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'onceward.claim: the message id is null or empty';
    ELSIF octet_length(message_id) > 1024 THEN -- too long for the index
        message_id := 'sha256:' || encode(sha256(convert_to(message_id, 'UTF8')), 'hex');
    END IF;

    -- The caller acknowledges the broker next, so a crash must not undo this commit.
    PERFORM onceward.commit_durably();
    INSERT INTO onceward.inbox (consumer_group, topic, message_id)
    VALUES (claim.consumer_group, claim.topic, claim.message_id)
    ON CONFLICT DO NOTHING;
    RETURN FOUND;
END $$;
-- +goose StatementEnd

CREATE FUNCTION onceward.claim(consumer_group text, topic text, message_id uuid) RETURNS boolean LANGUAGE sql
RETURN onceward.claim(consumer_group, topic, message_id::text);

-- Deletes up to max_rows of the ids that a group claimed more than older_than ago, and returns how many.
-- +goose StatementBegin
CREATE FUNCTION onceward.prune_claims(consumer_group text, older_than interval, max_rows integer DEFAULT 10000)
RETURNS integer LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    pruned integer;
BEGIN
    IF consumer_group IS NULL OR (older_than >= interval '0' AND max_rows > 0) IS NOT TRUE THEN
        RAISE invalid_parameter_value
            USING MESSAGE = 'onceward.prune_claims: give a group, an age that is not negative, and at least one row';
    END IF;
    DELETE FROM onceward.inbox WHERE ctid = ANY (ARRAY(
        SELECT i.ctid FROM onceward.inbox i
        WHERE i.consumer_group = prune_claims.consumer_group AND i.origin_at IS NULL AND i.handled_at < now() - older_than
        ORDER BY i.handled_at LIMIT max_rows FOR UPDATE SKIP LOCKED
    ));
    GET DIAGNOSTICS pruned = ROW_COUNT;
    RETURN pruned;
END $$;
-- +goose StatementEnd

-- Enqueues a message whose id derives from m, and returns the id. A handler that runs again
-- makes the same id: a version 8 UUID from the group, m, the topic and key, and the count of
-- replies to those so far. It counts down from -1 and outbox.Enqueue up from 0, so a handler
-- may use both. Outside a consumer the id is random. The reply stays in m's trace.
-- +goose StatementBegin
CREATE FUNCTION onceward.reply(
    m onceward.message, topic text, key text DEFAULT NULL, payload anycompatible DEFAULT NULL::text,
    headers jsonb DEFAULT NULL, deliver_at timestamptz DEFAULT NULL, key_bytes bytea DEFAULT NULL, payload_bytes bytea DEFAULT NULL
) RETURNS uuid LANGUAGE plpgsql SET enable_seqscan = off AS $$
<<this>>
DECLARE
    consumer_group text := nullif(current_setting('onceward.consumer_group', true), '');
    replies        text := coalesce(current_setting('onceward.replies', true), '');
    series         bytea;
    mark           text;
    hash           bytea;
    id             uuid;
    caused_at      timestamptz;
BEGIN
    IF consumer_group IS NULL THEN
        id := onceward.uuid_v7();
    ELSIF m.id IS NULL OR m.topic IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'onceward.reply: the first argument must be the message that is being handled';
    ELSE
        series := sha256(convert_to(consumer_group, 'UTF8') || '\x00'::bytea || convert_to(m.topic, 'UTF8') || '\x00'::bytea
            || convert_to(m.id, 'UTF8') || '\x00'::bytea || convert_to(coalesce(topic, ''), 'UTF8') || '\x00'::bytea
            || coalesce(key_bytes, convert_to(key, 'UTF8'), ''));
        mark := encode(substr(series, 1, 8), 'hex') || ' ';
        hash := substr(sha256(series || int4send(-1 - (octet_length(replies) - octet_length(replace(replies, mark, ''))) / 17)), 1, 16);
        id := encode(set_byte(set_byte(hash, 6, get_byte(hash, 6) & 15 | 128), 8, get_byte(hash, 8) & 63 | 128), 'hex');
        PERFORM set_config('onceward.replies', replies || mark, true);
        SELECT i.origin_at INTO caused_at FROM onceward.inbox i
        WHERE i.message_id = m.id AND i.consumer_group = this.consumer_group AND i.topic = m.topic;
    END IF;
    IF m.headers ? 'traceparent' AND (headers IS NULL OR jsonb_typeof(headers) = 'object' AND NOT headers ? 'traceparent') THEN
        headers := jsonb_strip_nulls(jsonb_build_object('traceparent', m.headers -> 'traceparent', 'tracestate', m.headers -> 'tracestate'))
            || coalesce(headers, '{}');
    END IF;
    INSERT INTO onceward.outbox (id, topic, key, key_bytes, payload, payload_bytes, headers, deliver_at, caused_at)
    VALUES (id, topic, key, key_bytes, payload::text::json, payload_bytes, headers, deliver_at, caused_at)
    ON CONFLICT DO NOTHING;
    RETURN id;
END $$;
-- +goose StatementEnd

-- What a handler can say of its failure, beyond an ordinary error. Each raises.
-- +goose StatementBegin
CREATE FUNCTION onceward.do_not_retry(reason text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE SQLSTATE 'OW001' USING MESSAGE = coalesce(reason, 'no reason given');
END $$;

CREATE FUNCTION onceward.retry_after(delay interval, reason text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE SQLSTATE 'OW002' USING MESSAGE = coalesce(reason, 'no reason given'), DETAIL = coalesce(extract(epoch FROM delay), 0);
END $$;

CREATE FUNCTION onceward.dependency_down(reason text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE SQLSTATE 'OW003' USING MESSAGE = coalesce(reason, 'no reason given');
END $$;
-- +goose StatementEnd

-- These run with the caller's rights, so they grant nothing by themselves.
GRANT EXECUTE ON FUNCTION onceward.commit_durably, onceward.claim(text, text, text), onceward.claim(text, text, uuid),
    onceward.prune_claims, onceward.reply, onceward.do_not_retry, onceward.retry_after, onceward.dependency_down TO PUBLIC;
