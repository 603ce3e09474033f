CREATE SCHEMA shop;

-- Each transaction locks its customer's row to count up, so the counts give the true commit order.
CREATE TABLE shop.customer (key text PRIMARY KEY, orders integer NOT NULL);
CREATE TABLE shop.orders (message_id text PRIMARY KEY, key text NOT NULL, nth integer NOT NULL);

-- Nothing here is unique, so an effect that is applied twice shows as two rows.
CREATE TABLE shop.effect (seq bigint GENERATED ALWAYS AS IDENTITY, message_id text NOT NULL, key text NOT NULL);

CREATE FUNCTION shop.on_order(m onceward.message) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO shop.effect (message_id, key) VALUES (m.id, m.key);
END $$;
