-- The textbook outbox, with the index that its poller needs.
CREATE TABLE textbook_outbox (
    id           bigserial PRIMARY KEY,
    message_id   uuid NOT NULL DEFAULT gen_random_uuid(),
    topic        text NOT NULL,
    key          text,
    payload      json,
    created_at   timestamptz NOT NULL DEFAULT now(),
    published_at timestamptz
);
CREATE INDEX ON textbook_outbox (id) WHERE published_at IS NULL;

CREATE TABLE textbook_inbox (
    consumer_group text COLLATE "C",
    message_id     text COLLATE "C",
    handled_at     timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (consumer_group, message_id)
);

-- What Debezium's outbox router reads. Its payload is text, which the router passes on as it is.
CREATE TABLE debezium_outbox (
    id            uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    aggregatetype text NOT NULL,
    aggregateid   text NOT NULL,
    payload       text
);

-- A producer's business row.
CREATE TABLE purchase (id bigserial PRIMARY KEY, customer text NOT NULL, amount integer NOT NULL);

-- Every handler leaves one row here. Its time gives both the order and the rate.
-- One statement writes several rows in a microsecond, so a batch handler numbers them.
CREATE TABLE effect (key text NOT NULL, n integer NOT NULL, at timestamptz NOT NULL DEFAULT clock_timestamp(), nth integer);

CREATE FUNCTION record_effect(m onceward.message) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO effect (key, n) VALUES (m.key, (m.payload->>'n')::integer);
END $$;

CREATE TABLE account (id integer PRIMARY KEY, balance bigint NOT NULL DEFAULT 0);

-- It locks the lower account first, so two single transfers never deadlock.
CREATE FUNCTION transfer(key text, payload jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    accounts integer := current_setting('bench.accounts');
    payer    integer := (payload->>'payer')::integer % accounts;
    payee    integer := (payload->>'payee')::integer % accounts;
BEGIN
    UPDATE account SET balance = balance + sign(payer - payee)::integer WHERE id = least(payer, payee);
    UPDATE account SET balance = balance - sign(payer - payee)::integer WHERE id = greatest(payer, payee);
    INSERT INTO effect (key, n) VALUES (key, (payload->>'n')::integer);
END $$;

CREATE FUNCTION record_transfer(m onceward.message) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM transfer(m.key, m.payload);
END $$;
