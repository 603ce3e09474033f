CREATE TABLE account (id int PRIMARY KEY, balance bigint NOT NULL DEFAULT 0, version int NOT NULL DEFAULT 0) WITH (fillfactor = 20);

-- Nothing here is unique, so nothing but the inbox keeps a message from taking effect twice.
CREATE TABLE effect (
    id uuid NOT NULL, account int NOT NULL, amount bigint NOT NULL, attempt int NOT NULL, after_repair boolean NOT NULL,
    version int NOT NULL -- counts the account's effects, under its row lock
);

-- Has a row once the defects are mended.
CREATE TABLE repair ();

CREATE FUNCTION apply(m onceward.message) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    amount bigint := m.payload->>'amount';
    defect text := m.payload->>'defect';
    repaired boolean := EXISTS (SELECT FROM repair);
    new_version int;
BEGIN
    UPDATE account SET balance = balance + amount, version = version + 1 WHERE id = m.key::int
    RETURNING version INTO STRICT new_version;
    INSERT INTO effect VALUES (m.id::uuid, m.key::int, amount, m.attempt, repaired, new_version);

    -- Last, so that a failure which is not rolled back shows as a doubled effect.
    IF defect = 'fails once' AND m.attempt <= 1 OR defect = 'fails twice' AND m.attempt <= 2 THEN
        RAISE 'this message %', defect;
    ELSIF defect = 'poison' AND NOT repaired THEN
        PERFORM onceward.do_not_retry('this message is poison');
    END IF;
END
$$;
