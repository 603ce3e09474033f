CREATE TABLE account (id int PRIMARY KEY, version int NOT NULL DEFAULT 0) WITH (fillfactor = 20);

-- No index, since it is only read whole.
CREATE TABLE ledger (id uuid NOT NULL, account int NOT NULL, amount bigint NOT NULL, version int NOT NULL, defect text NOT NULL);

-- Books both sides of some transfers, and returns the ids of their messages.
--
-- It enqueues before it locks the accounts, as an ORM does, and dawdles in
-- between. Insert order is therefore often not commit order.
CREATE FUNCTION book(topic text, accounts int[], amounts bigint[], defects text[], padding text) RETURNS uuid[]
LANGUAGE plpgsql AS $$
DECLARE
    ids uuid[];
    new_id uuid;
    new_version int;
BEGIN
    FOR i IN 1 .. cardinality(accounts) LOOP
        INSERT INTO onceward.outbox (topic, key, payload)
        VALUES (book.topic, accounts[i]::text, json_build_object(
            'amount', amounts[i], 'defect', defects[i], 'padding', CASE defects[i] WHEN 'oversize' THEN padding END))
        RETURNING id INTO new_id;
        ids[i] := new_id;
    END LOOP;

    PERFORM pg_sleep(random() ^ 4 * 0.03);
    PERFORM FROM account WHERE id = ANY (accounts) ORDER BY id FOR UPDATE;

    FOR i IN 1 .. cardinality(accounts) LOOP
        UPDATE account SET version = version + 1 WHERE id = accounts[i] RETURNING version INTO STRICT new_version;
        INSERT INTO ledger VALUES (ids[i], accounts[i], amounts[i], new_version, defects[i]);
    END LOOP;
    RETURN ids;
END
$$;
