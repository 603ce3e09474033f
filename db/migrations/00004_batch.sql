-- +goose Up

-- The consumer's own steps within a handler's transaction. They are functions so that their
-- settings end when they return, and never reach the handler.

-- Sets the limits of a batch, where the database has no lower ones. They free the claims
-- of a consumer that has frozen or died, for which its successor would wait.
-- +goose StatementBegin
CREATE FUNCTION onceward.begin_batch(consumer_group text, statement_ms integer, idle_ms integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- A seek or a reset waits for open batches. This comes before any row lock, which that might need.
    PERFORM pg_advisory_xact_lock_shared('onceward.subscription'::regclass::integer, hashtext(consumer_group));
    PERFORM set_config('onceward.consumer_group', consumer_group, true),
        set_config('statement_timeout', least(statement_ms,
            nullif(extract(epoch FROM current_setting('statement_timeout')::interval) * 1000, 0)::integer)::text, true),
        set_config('idle_in_transaction_session_timeout', least(idle_ms,
            nullif(extract(epoch FROM current_setting('idle_in_transaction_session_timeout')::interval) * 1000, 0)::integer)::text, true);
    BEGIN
        PERFORM set_config('client_connection_check_interval', '1000', true);
    EXCEPTION WHEN invalid_parameter_value THEN NULL; -- a server on Windows cannot check
    END;
END $$;
-- +goose StatementEnd

-- The consumer opens a WITH HOLD cursor over this function in each batch and closes it just
-- before it commits. Any other COMMIT has to run the cursor, and fails.
-- +goose StatementBegin
CREATE FUNCTION onceward.refuse_commit() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE invalid_transaction_termination
        USING MESSAGE = 'a handler must not commit or roll back: the consumer ends the transaction';
END $$;
-- +goose StatementEnd

-- Records distinct ids, and returns at least those that were there before. An id that
-- another transaction has claimed makes it wait for that one's outcome.
-- $7 says that all are likely to be new. A plain INSERT, which is a third cheaper, is then tried first.
-- +goose StatementBegin
CREATE FUNCTION onceward.claim_batch(text, text[], text[], bigint[], timestamptz[], integer[], boolean)
RETURNS TABLE (topic text, message_id text, fingerprint bigint, deliveries integer)
LANGUAGE plpgsql SET lock_timeout = '3s' SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    IF $7 THEN
        BEGIN
            INSERT INTO onceward.inbox (consumer_group, topic, message_id, fingerprint, origin_at, deliveries)
            SELECT $1, unnest($2), unnest($3), unnest($4), unnest($5), unnest($6);
            RETURN;
        EXCEPTION WHEN unique_violation THEN NULL;
        END;
    END IF;
    RETURN QUERY WITH claimed AS (
        INSERT INTO onceward.inbox AS i (consumer_group, topic, message_id, fingerprint, origin_at, deliveries)
        SELECT $1, * FROM unnest($2, $3, $4, $5, $6)
        ON CONFLICT ON CONSTRAINT inbox_once DO UPDATE SET
            deliveries = least(i.deliveries::bigint + excluded.deliveries, 2000000000),
            origin_at = CASE WHEN i.origin_at < excluded.origin_at THEN excluded.origin_at ELSE i.origin_at END
        RETURNING i.topic, i.message_id, i.fingerprint, i.deliveries
    )
    SELECT * FROM claimed c WHERE c.deliveries > 1;
END $$;
-- +goose StatementEnd

-- Names the history that a group's position belongs to. It changes with a restart, failover or
-- restore, any of which may have taken effects back, and with a seek or a reset.
-- +goose StatementBegin
CREATE FUNCTION onceward.epoch(consumer_group text) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), pg_relation_filepath('onceward.inbox'),
        (SELECT coalesce(sum(s.generation), 0) FROM onceward.subscription s WHERE s.consumer_group = epoch.consumer_group));
END $$;
-- +goose StatementEnd

-- Returns what decides whether newly claimed messages may be handled. It must follow the claim,
-- to see the work of any rival that the claim waited for. The holds that it returns stay until commit.
-- +goose StatementBegin
CREATE FUNCTION onceward.admit(consumer_group text, lanes uuid[],
    OUT epoch text, OUT held uuid[], OUT pruned_topics text[], OUT pruned_to timestamptz[])
LANGUAGE plpgsql SET lock_timeout = '3s' SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        -- A claim can succeed on an id that was pruned after this transaction's snapshot, in which
        -- pruned_to is then too low. This raises a serialisation failure if so, and locks nothing.
        INSERT INTO onceward.subscription SELECT * FROM onceward.subscription s WHERE s.consumer_group = admit.consumer_group
        ON CONFLICT DO NOTHING;
    END IF;
    SELECT onceward.epoch(admit.consumer_group), ARRAY(SELECT lane FROM onceward.hold WHERE lane = ANY (lanes) FOR KEY SHARE),
        array_agg(s.topic), array_agg(s.pruned_to)
    INTO epoch, held, pruned_topics, pruned_to
    FROM onceward.subscription s WHERE s.consumer_group = admit.consumer_group AND s.pruned_to IS NOT NULL;
END $$;
-- +goose StatementEnd

-- Deletes parked messages and counts them as handled. It returns the places of those that
-- were still there: deleting the row is what lets only one transaction apply the effect.
-- +goose StatementBegin
CREATE FUNCTION onceward.unpark(places bigint[]) RETURNS SETOF bigint LANGUAGE plpgsql
SET lock_timeout = '3s' SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN QUERY WITH taken AS (
        DELETE FROM onceward.parked WHERE place + 0 = ANY (places) RETURNING place, consumer_group, topic, claim_id
    ), handled AS (
        INSERT INTO onceward.inbox (consumer_group, topic, message_id) SELECT DISTINCT consumer_group, topic, claim_id FROM taken
        ON CONFLICT ON CONSTRAINT inbox_once DO UPDATE SET handled_at = now()
    )
    SELECT place FROM taken;
END $$;
-- +goose StatementEnd

GRANT EXECUTE ON FUNCTION onceward.begin_batch, onceward.refuse_commit, onceward.claim_batch, onceward.epoch,
    onceward.admit, onceward.unpark TO PUBLIC;
