-- From format 1 to format 2 on PostgreSQL. Once released, this file never changes.

-- A process that opened the ledger as format 1 writes through this function, so it can no longer write.
DROP FUNCTION grbl_append(json, json, json);
UPDATE meta SET value = '2' WHERE name = 'format';

-- Locks streams until the transaction ends, and returns the id at which each ends. `streams` maps each name to
-- whether it is to be written.
CREATE FUNCTION grbl_lock(streams json) RETURNS jsonb
LANGUAGE plpgsql SET lock_timeout = '10s' SET enable_seqscan = off AS $$
DECLARE
    wanted record;
    space int := 'records'::regclass::oid::int;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'the ledger needs READ COMMITTED transactions';
    END IF;
    -- Readers of a stream share its lock, so a fleet never queues for the policy. The order rules out deadlock.
    FOR wanted IN
        SELECT hashtext(key) AS key, bool_or(value::boolean) AS writes FROM json_each_text(streams) GROUP BY 1 ORDER BY 1
    LOOP
        IF wanted.writes THEN
            PERFORM pg_advisory_xact_lock(space, wanted.key);
        ELSE
            PERFORM pg_advisory_xact_lock_shared(space, wanted.key);
        END IF;
    END LOOP;
    -- This statement sees all that was committed before the locks were granted.
    RETURN (
        SELECT jsonb_object_agg(name, coalesce((SELECT id FROM records WHERE stream = name ORDER BY seq DESC LIMIT 1), 0))
        FROM json_object_keys(streams) AS name
    );
END $$;

-- Adds the rows in `batch`, removes the payloads in `erased`, and removes the streams in `archived` up to a position.
CREATE FUNCTION grbl_store(batch json, erased json, archived json) RETURNS text
LANGUAGE plpgsql SET lock_timeout = '10s' SET enable_seqscan = off AS $$
DECLARE
    gone record;
BEGIN
    -- A process that outlives a crash of the server must not remember records that the server has lost.
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    INSERT INTO records SELECT * FROM json_populate_recordset(NULL::records, batch);
    FOR gone IN SELECT (e ->> 0)::bigint AS id, e ->> 1 AS stream FROM json_array_elements(erased) AS e LOOP
        UPDATE records SET payload = NULL WHERE id = gone.id AND stream = gone.stream;
    END LOOP;
    FOR gone IN SELECT e ->> 0 AS stream, (e ->> 1)::bigint AS seq FROM json_array_elements(archived) AS e LOOP
        WITH moved AS (DELETE FROM records WHERE stream = gone.stream AND seq <= gone.seq RETURNING id)
        INSERT INTO meta SELECT 'archived', count(*) FROM moved
        ON CONFLICT (name) DO UPDATE SET value = meta.value::bigint + excluded.value::bigint;
    END LOOP;
    RETURN 'stored';
END $$;
