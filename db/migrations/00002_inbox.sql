-- +goose Up

-- The messages that each group has handled. A row commits together with the message's
-- effect, so the primary key is what makes the effect happen once.
CREATE TABLE onceward.inbox (
    handled_at     timestamptz NOT NULL DEFAULT now(),
    -- A time that the message's duplicates share. NULL for ids from onceward.claim.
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

-- Where each group first started in each topic. Fixing that once keeps "latest" from
-- moving, and skipping messages, whenever the broker holds no position for the group.
CREATE TABLE onceward.subscription (
    consumer_group text COLLATE "C" NOT NULL,
    topic          text COLLATE "C" NOT NULL,
    start          jsonb NOT NULL, -- partition to place, in the broker's terms; {} is the beginning
    created_at     timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (consumer_group, topic)
);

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

-- The consumer opens a WITH HOLD cursor over this function in each batch and closes it just
-- before it commits. Any other COMMIT has to run the cursor, and fails.
-- +goose StatementBegin
CREATE FUNCTION onceward.refuse_commit() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE invalid_transaction_termination
        USING MESSAGE = 'a handler must not commit or roll back: the consumer ends the transaction';
END $$;
-- +goose StatementEnd

-- These run with the caller's rights, so they grant nothing by themselves.
GRANT EXECUTE ON FUNCTION onceward.commit_durably, onceward.refuse_commit,
    onceward.claim(text, text, text), onceward.claim(text, text, uuid) TO PUBLIC;
