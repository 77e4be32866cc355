-- Format 1 on PostgreSQL. Once released, this file never changes.

CREATE TABLE meta (name text PRIMARY KEY, value text NOT NULL);
INSERT INTO meta VALUES ('format', '1'), ('id', gen_random_uuid());

-- The "C" collation sorts and compares bytewise, as SQLite does, whatever the database's locale.
CREATE TABLE records (
    id bigint PRIMARY KEY,
    stream text COLLATE "C" NOT NULL,
    seq bigint NOT NULL,
    kind text COLLATE "C" NOT NULL,
    at bigint NOT NULL,
    tag text COLLATE "C",
    facts text COLLATE "C" NOT NULL,
    commitment text COLLATE "C",
    payload text COLLATE "C",
    hash text COLLATE "C" NOT NULL
);
CREATE UNIQUE INDEX records_by_stream ON records (stream, seq);
CREATE INDEX records_by_tag ON records (tag, id) WHERE tag IS NOT NULL;

-- The planner's statistics would keep sample payloads that erasure cannot reach.
ALTER TABLE records ALTER payload SET STATISTICS 0;

-- One transaction in one round trip. `heads` has an entry for each stream that was read: the position after its
-- head, and whether the transaction writes there.
CREATE FUNCTION grbl_append(heads json, batch json, erased json) RETURNS text
LANGUAGE plpgsql SET lock_timeout = '10s' SET enable_seqscan = off AS $$
DECLARE
    head record;
    space int := 'records'::regclass::oid::int;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'the ledger needs READ COMMITTED transactions';
    END IF;
    -- A process that outlives a crash of the server must not remember records that the server has lost.
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;

    -- Readers of a stream share its lock, so a fleet never queues for the policy. The order rules out deadlock.
    FOR head IN
        SELECT hashtext(stream) AS key, bool_or(writes) AS writes
        FROM json_to_recordset(heads) AS h (stream text, writes boolean) GROUP BY 1 ORDER BY 1
    LOOP
        IF head.writes THEN
            PERFORM pg_advisory_xact_lock(space, head.key);
        ELSE
            PERFORM pg_advisory_xact_lock_shared(space, head.key);
        END IF;
    END LOOP;

    -- Each statement from here on sees all that was committed before the locks were granted.
    FOR head IN
        SELECT h.seq, coalesce((SELECT max(r.seq) FROM records r WHERE r.stream = h.stream), 0) AS last
        FROM json_to_recordset(heads) AS h (stream text, seq bigint)
    LOOP
        IF head.last >= head.seq THEN
            RETURN 'moved';
        ELSIF head.last < head.seq - 1 THEN
            RETURN 'shrunk';
        END IF;
    END LOOP;

    INSERT INTO records SELECT * FROM json_populate_recordset(NULL::records, batch);
    FOR head IN SELECT (e ->> 0)::bigint AS id, e ->> 1 AS stream FROM json_array_elements(erased) AS e LOOP
        UPDATE records SET payload = NULL WHERE id = head.id AND stream = head.stream;
    END LOOP;
    RETURN 'stored';
END $$;
