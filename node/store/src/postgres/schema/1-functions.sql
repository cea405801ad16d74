-- Each change is one call, and so one round trip: a node that freezes holds no lock, and a pooler may
-- give each call another connection. Plans are made once, often while the tables are empty, so
-- the settings of each function leave the planner no choice but the indexes.

CREATE FUNCTION a2a_mesh.now() RETURNS bigint LANGUAGE sql AS $$
    SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint
$$;

-- What a node acknowledges must be on disk and at the synchronous standby, whatever the defaults are.
CREATE FUNCTION a2a_mesh.be_durable() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('synchronous_commit') IN ('off', 'local') THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
END $$;

CREATE FUNCTION a2a_mesh.add_names(
    n_task text[], n_owner text[], n_agent text[], n_conversation bytea[], n_agents_task bytea[],
    n_has_context boolean[], n_backend text[], n_stored_at bigint[], n_names bytea[], refused text[]
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO a2a_mesh.names AS old (task, owner, agent, conversation, agents_task, has_context, backend, stored_at, names)
    SELECT * FROM unnest(n_task, n_owner, n_agent, n_conversation, n_agents_task, n_has_context, n_backend, n_stored_at, n_names) AS n(task)
    WHERE n.task <> ALL (refused)
    ON CONFLICT (task) DO UPDATE SET
        agents_task = excluded.agents_task, has_context = excluded.has_context, stored_at = excluded.stored_at,
        backend = coalesce(excluded.backend, old.backend), names = excluded.names
    WHERE excluded.stored_at >= old.stored_at;
END $$;

CREATE FUNCTION a2a_mesh.add_places(
    p_task text[], p_subject bytea[], p_agent text[], p_worker bytea[], p_version bigint[], refused text[]
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO a2a_mesh.places AS old (task, subject, agent, worker, version, stored_at)
    SELECT DISTINCT ON (subject, agent) *, a2a_mesh.now()
    FROM unnest(p_task, p_subject, p_agent, p_worker, p_version) AS p(task, subject, agent, worker, version)
    WHERE task <> ALL (refused) ORDER BY subject, agent, version DESC, task DESC
    ON CONFLICT (subject, agent) DO UPDATE SET
        task = excluded.task, worker = excluded.worker, version = excluded.version, stored_at = excluded.stored_at
    WHERE (excluded.version, excluded.task) > (old.version, old.task);
END $$;

-- Adds a push config, or replaces one and keeps its cursor. Returns whether it is due here.
CREATE FUNCTION a2a_mesh.subscribe(
    me bytea, now_ms bigint, c_task text, c_id bytea, c_host text, c_version text, c_cursor bigint, c_config bytea
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    is_due boolean;
BEGIN
    PERFORM a2a_mesh.be_durable();
    -- The lock keeps a commit from adding events between this look and the insert.
    WITH task AS (SELECT owner, sequence FROM a2a_mesh.tasks WHERE id = c_task FOR NO KEY UPDATE)
    INSERT INTO a2a_mesh.pushes AS old (task, id, host, version, config, cursor, latest, failures, due_at, node, owner)
    SELECT c_task, c_id, c_host, c_version, c_config, c_cursor, sequence, 0, CASE WHEN c_cursor < sequence THEN now_ms END, me, owner
    FROM task
    ON CONFLICT (task, id) DO UPDATE SET
        host = c_host, version = c_version, config = c_config, failures = 0,
        due_at = CASE WHEN old.cursor < old.latest THEN now_ms END
    RETURNING due_at IS NOT NULL AND node = me INTO is_due;
    RETURN coalesce(is_due, false);
END $$;

-- Makes a batch of writes, each to another task. A write with no record only adds events. An empty
-- proposal keeps the stored one. Locks are taken table by table, each in the order of its key.
CREATE FUNCTION a2a_mesh.commit(
    me bytea, now_ms bigint,
    w_id text[], w_term bigint[], w_serial bigint[], w_expected bigint[], w_sequence bigint[], w_replaces boolean[],
    w_holder bytea[], w_is_given boolean[], w_is_stranded boolean[], w_is_copy boolean[], w_owner text[], w_agent text[],
    w_key bytea[], w_conversation bytea[], w_worker bytea[], w_backend text[], w_state smallint[], w_updated bigint[],
    w_stage smallint[], w_stage_at bigint[], w_record bytea[], w_outline bytea[], w_outlined bigint[],
    w_headers bytea[], w_proposal bytea[],
    e_task text[], e_sequence bigint[], e_epoch bigint[], e_stored_at bigint[], e_is_chunk boolean[], e_body bytea[],
    n_task text[], n_owner text[], n_agent text[], n_conversation bytea[], n_agents_task bytea[],
    n_has_context boolean[], n_backend text[], n_stored_at bigint[], n_names bytea[],
    p_task text[], p_subject bytea[], p_agent text[], p_worker bytea[], p_version bigint[],
    c_task text[], c_id bytea[], c_host text[], c_version text[], c_cursor bigint[], c_config bytea[],
    OUT stale text[], OUT key_taken text[], OUT has_due boolean
) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
DECLARE
    changed text[] := '{}';
    added text[] := '{}';
    refused text[] := '{}';
    repeated text[];
BEGIN
    PERFORM a2a_mesh.be_durable();
    IF 0 < ANY (w_expected) THEN
        WITH updated AS (
            UPDATE a2a_mesh.tasks t SET
                term = w.term, serial = w.serial, sequence = w.sequence, is_given = w.is_given,
                holder = CASE WHEN w.record IS NULL THEN t.holder ELSE w.holder END,
                is_stranded = coalesce(w.is_stranded, t.is_stranded),
                owner = coalesce(w.owner, t.owner),
                worker = CASE WHEN w.record IS NULL THEN t.worker ELSE w.worker END,
                backend = CASE WHEN w.record IS NULL THEN t.backend ELSE w.backend END,
                state = coalesce(w.state, t.state),
                updated = coalesce(w.updated, t.updated),
                listed_at = CASE WHEN w.stage = 2 AND NOT t.is_copy THEN w.updated END,
                stage = coalesce(w.stage, t.stage),
                stage_at = coalesce(w.stage_at, t.stage_at),
                record = coalesce(w.record, t.record),
                outline = CASE WHEN w.record IS NULL THEN t.outline ELSE w.outline END,
                outlined = coalesce(w.outlined, t.outlined),
                headers = CASE WHEN w.record IS NULL THEN t.headers ELSE w.headers END,
                proposal = CASE WHEN octet_length(w.proposal) = 0 THEN t.proposal ELSE w.proposal END
            FROM unnest(w_id, w_term, w_serial, w_expected, w_sequence, w_holder, w_is_given, w_is_stranded, w_owner, w_worker,
                        w_backend, w_state, w_updated, w_stage, w_stage_at, w_record, w_outline, w_outlined, w_headers, w_proposal)
                AS w(id, term, serial, expected, sequence, holder, is_given, is_stranded, owner, worker,
                     backend, state, updated, stage, stage_at, record, outline, outlined, headers, proposal)
            -- The fence. Any node may write a copy that has ended, and none a caller's task that has.
            WHERE t.id = w.id AND w.expected > 0 AND t.sequence = w.expected AND (t.term, t.serial) < (w.term, w.serial)
                AND coalesce(t.holder = me, t.is_copy)
            RETURNING t.id
        ) SELECT coalesce(array_agg(id), '{}') INTO changed FROM updated;
    END IF;
    IF 0 = ANY (w_expected) THEN
        WITH inserted AS (
            INSERT INTO a2a_mesh.tasks (
                id, term, serial, sequence, holder, is_given, is_stranded, is_copy, owner, agent, key, conversation, worker,
                backend, state, updated, stage, stage_at, record, outline, outlined, headers, proposal, listed_at)
            SELECT id, term, serial, sequence, holder, is_given, is_stranded, is_copy, owner, agent, key, conversation, worker,
                backend, state, updated, stage, stage_at, record, outline, outlined, headers, nullif(proposal, ''),
                CASE WHEN stage = 2 AND NOT is_copy THEN updated END
            FROM unnest(w_id, w_term, w_serial, w_expected, w_sequence, w_holder, w_is_given, w_is_stranded, w_is_copy, w_owner,
                        w_agent, w_key, w_conversation, w_worker, w_backend, w_state, w_updated, w_stage, w_stage_at,
                        w_record, w_outline, w_outlined, w_headers, w_proposal)
                AS w(id, term, serial, expected, sequence, holder, is_given, is_stranded, is_copy, owner,
                     agent, key, conversation, worker, backend, state, updated, stage, stage_at,
                     record, outline, outlined, headers, proposal)
            WHERE expected = 0 ORDER BY key, id COLLATE "C"
            ON CONFLICT DO NOTHING RETURNING id
        ) SELECT coalesce(array_agg(id), '{}') INTO added FROM inserted;
    END IF;

    stale := '{}';
    key_taken := '{}';
    IF cardinality(changed) + cardinality(added) < cardinality(w_id) THEN
        refused := ARRAY(SELECT id FROM unnest(w_id) AS id WHERE id <> ALL (changed || added));
        -- A write that is made again is touched, so that this commit too waits for the standby.
        WITH touched AS (
            UPDATE a2a_mesh.tasks t SET serial = t.serial FROM unnest(w_id, w_term, w_serial) AS w(id, term, serial)
            WHERE t.id = w.id AND w.id = ANY (refused) AND (t.term, t.serial) = (w.term, w.serial) RETURNING t.id
        ) SELECT coalesce(array_agg(id), '{}') INTO repeated FROM touched;
        key_taken := ARRAY(
            SELECT w.id FROM unnest(w_id, w_expected) AS w(id, expected)
            WHERE w.id = ANY (refused) AND expected = 0 AND NOT EXISTS (SELECT FROM a2a_mesh.tasks t WHERE t.id = w.id));
        stale := ARRAY(SELECT id FROM unnest(refused) AS id WHERE id <> ALL (repeated || key_taken));
    END IF;

    IF true = ANY (w_replaces) THEN
        DELETE FROM a2a_mesh.events e USING unnest(w_id, w_replaces) AS w(id, replaces)
        WHERE e.task = w.id AND w.replaces AND w.id <> ALL (refused);
    END IF;
    INSERT INTO a2a_mesh.events (task, sequence, epoch, stored_at, is_chunk, body)
    SELECT * FROM unnest(e_task, e_sequence, e_epoch, e_stored_at, e_is_chunk, e_body) AS e(task) WHERE e.task <> ALL (refused);
    IF cardinality(n_task) > 0 THEN
        PERFORM a2a_mesh.add_names(n_task, n_owner, n_agent, n_conversation, n_agents_task, n_has_context, n_backend, n_stored_at, n_names, refused);
    END IF;
    IF cardinality(p_task) > 0 THEN
        PERFORM a2a_mesh.add_places(p_task, p_subject, p_agent, p_worker, p_version, refused);
    END IF;

    -- A node that is delivering to a webhook goes on with it, so that no two post at once.
    UPDATE a2a_mesh.pushes p SET
        latest = w.sequence, node = CASE WHEN p.due_at IS NULL THEN me ELSE p.node END,
        due_at = coalesce(p.due_at, CASE WHEN p.cursor < w.sequence THEN now_ms END)
    FROM unnest(w_id, w_sequence) AS w(id, sequence) WHERE p.task = w.id AND p.latest <> w.sequence AND w.id <> ALL (refused);
    has_due := FOUND;
    FOR i IN 1 .. cardinality(c_task) LOOP
        CONTINUE WHEN c_task[i] = ANY (refused);
        has_due := a2a_mesh.subscribe(me, now_ms, c_task[i], c_id[i], c_host[i], c_version[i], c_cursor[i], c_config[i]) OR has_due;
    END LOOP;

    IF 2 = ANY (w_stage) THEN
        INSERT INTO a2a_mesh.totals AS old
        SELECT owner, agent, state, pg_backend_pid() % 16, count(*)
        FROM unnest(w_id, w_owner, w_agent, w_state, w_stage, w_is_copy) AS w(id, owner, agent, state, stage, is_copy)
        WHERE stage = 2 AND NOT is_copy AND id <> ALL (refused) GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
        ON CONFLICT (owner, agent, state, stripe) DO UPDATE SET tasks = old.tasks + excluded.tasks;
    END IF;
END $$;

-- A task's row, with its outline for a body, and then the events after that outline.
CREATE FUNCTION a2a_mesh.load(task_id text)
RETURNS TABLE (record bytea, headers bytea, term bigint, holder bytea, sequence bigint, epoch bigint, body bytea)
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off
AS $$
BEGIN
    SELECT t.record, t.headers, t.term, t.holder, t.outlined, t.outline INTO record, headers, term, holder, sequence, body
    FROM a2a_mesh.tasks t WHERE t.id = task_id;
    IF FOUND THEN
        RETURN NEXT;
        RETURN QUERY SELECT NULL::bytea, NULL::bytea, NULL::bigint, NULL::bytea, e.sequence, e.epoch, e.body
        FROM a2a_mesh.events e WHERE e.task = task_id AND e.sequence > load.sequence ORDER BY e.sequence;
    END IF;
END $$;

-- Deletes up to `most` tasks that ended before `cutoff`, with all that is theirs, and counts them.
CREATE FUNCTION a2a_mesh.purge(cutoff bigint, most bigint) RETURNS bigint LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
AS $$
DECLARE
    old text[] := ARRAY(
        SELECT id FROM a2a_mesh.tasks WHERE holder IS NULL AND stage_at <= cutoff
        ORDER BY stage_at LIMIT most FOR UPDATE SKIP LOCKED);
BEGIN
    DELETE FROM a2a_mesh.events WHERE task = ANY (old);
    DELETE FROM a2a_mesh.pushes WHERE task = ANY (old);
    WITH deleted AS (DELETE FROM a2a_mesh.tasks WHERE id = ANY (old) RETURNING owner, agent, state, is_copy)
    INSERT INTO a2a_mesh.totals AS total
    SELECT owner, agent, state, pg_backend_pid() % 16, -count(*) FROM deleted WHERE NOT is_copy
    GROUP BY 1, 2, 3 ORDER BY owner COLLATE "default", agent COLLATE "default", 3
    ON CONFLICT (owner, agent, state, stripe) DO UPDATE SET tasks = total.tasks + excluded.tasks;
    RETURN cardinality(old);
END $$;

-- Gives up to `most` tasks of nodes that have no lease, and all their due pushes, to nodes that have
-- one. Returns how many tasks. The caller holds the lock that a new lease waits for.
CREATE FUNCTION a2a_mesh.share_out(gone bytea[], lease_ms bigint, most bigint) RETURNS bigint LANGUAGE plpgsql
SET jit = off SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
DECLARE
    takers a2a_mesh.leases[] := ARRAY(
        SELECT l FROM a2a_mesh.leases l WHERE takes_tasks AND abs(a2a_mesh.now() - renewed) <= lease_ms);
    given bigint;
BEGIN
    gone := ARRAY(SELECT it FROM unnest(gone) AS it WHERE it NOT IN (SELECT node FROM a2a_mesh.leases));
    IF cardinality(takers) = 0 THEN
        RETURN 0;
    END IF;
    UPDATE a2a_mesh.tasks t SET term = term + 1, is_given = stage = 0, (holder, is_stranded) = (
        SELECT node, coalesce(t.backend <> ALL (backends), false) FROM unnest(takers)
        ORDER BY 2, md5(node || convert_to(t.id, 'UTF8')) LIMIT 1)
    WHERE id = ANY (ARRAY(
        SELECT id FROM a2a_mesh.tasks WHERE holder = ANY (gone) ORDER BY holder, stage LIMIT most FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS given = ROW_COUNT;
    UPDATE a2a_mesh.pushes p SET node = (SELECT node FROM unnest(takers) ORDER BY md5(node || p.id) LIMIT 1)
    WHERE (task, id) IN (
        SELECT task, id FROM a2a_mesh.pushes WHERE node = ANY (gone) AND due_at IS NOT NULL FOR UPDATE SKIP LOCKED);
    RETURN given;
END $$;

-- The nodes that hold tasks or due pushes, and have no lease. It takes one step through each index
-- for each node.
CREATE FUNCTION a2a_mesh.gone() RETURNS bytea[] LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_sort = off
AS $$
DECLARE
    last bytea := '';
    gone bytea[] := '{}';
BEGIN
    LOOP
        last := least(
            (SELECT holder FROM a2a_mesh.tasks WHERE holder > last ORDER BY holder, stage, stage_at LIMIT 1),
            (SELECT node FROM a2a_mesh.pushes WHERE node > last AND due_at IS NOT NULL ORDER BY node LIMIT 1));
        EXIT WHEN last IS NULL;
        IF NOT EXISTS (SELECT FROM a2a_mesh.leases WHERE node = last) THEN
            gone := gone || last;
        END IF;
    END LOOP;
    RETURN gone;
END $$;

-- See `SharedStore::renew`. `is_twin` says that another process has this node's lease.
CREATE FUNCTION a2a_mesh.renew(
    me bytea, my_process bigint, my_secrets bytea[], my_backends text[], takes boolean, lease_ms bigint, lock_id bigint, most bigint,
    OUT is_twin boolean, OUT had_lapsed boolean, OUT has_released boolean, OUT has_given boolean, OUT has_due boolean,
    OUT shared_out bigint, OUT live bytea[], OUT moved bytea[], OUT awaited bytea[]
) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
AS $$
DECLARE
    now_ms bigint := a2a_mesh.now();
    steady_since bigint := now_ms;
    gone bytea[];
BEGIN
    -- Or each renewal would queue behind the last, and keep a connection after its node has given up.
    IF NOT pg_try_advisory_xact_lock(my_process) THEN
        RAISE 'an earlier commit is still waiting, perhaps for a synchronous standby that is down';
    END IF;
    PERFORM a2a_mesh.be_durable();
    UPDATE a2a_mesh.leases SET
        since = CASE WHEN abs(now_ms - renewed) <= lease_ms / 2 THEN since ELSE now_ms END,
        renewed = now_ms, takes_tasks = takes, backends = my_backends
    WHERE node = me AND process = my_process RETURNING since INTO steady_since;
    had_lapsed := NOT FOUND;
    is_twin := false;
    IF had_lapsed THEN
        -- Whoever is sharing out this node's tasks ends first, so the node then sees all that it has lost.
        PERFORM pg_advisory_xact_lock_shared(lock_id);
        DELETE FROM a2a_mesh.leases WHERE node = me AND abs(now_ms - renewed) > lease_ms;
        INSERT INTO a2a_mesh.leases VALUES (me, my_process, my_secrets, now_ms, now_ms, takes, my_backends) ON CONFLICT DO NOTHING;
        is_twin := NOT FOUND;
    ELSIF now_ms - steady_since >= lease_ms THEN
        DELETE FROM a2a_mesh.leases WHERE node IN (
            SELECT node FROM a2a_mesh.leases WHERE abs(now_ms - renewed) > lease_ms FOR UPDATE SKIP LOCKED);
    END IF;

    gone := a2a_mesh.gone();
    shared_out := 0;
    IF cardinality(gone) > 0 THEN
        IF pg_try_advisory_xact_lock(lock_id) THEN
            shared_out := a2a_mesh.share_out(gone, lease_ms, most);
        END IF;
    END IF;

    -- A stranded task goes to a node with its backend. So does one that waits for an answer at a node that takes none.
    WITH takers AS (SELECT node, backends FROM a2a_mesh.leases WHERE takes_tasks AND abs(now_ms - renewed) <= lease_ms)
    UPDATE a2a_mesh.tasks t SET term = term + 1, is_given = stage = 0, is_stranded = false, holder = (
        SELECT node FROM takers WHERE coalesce(t.backend = ANY (backends), true)
        ORDER BY md5(node || convert_to(t.id, 'UTF8')) LIMIT 1)
    WHERE id = ANY (
        ARRAY(
            SELECT id FROM a2a_mesh.tasks WHERE holder = me AND is_stranded AND backend = ANY (ARRAY(SELECT unnest(backends) FROM takers))
            LIMIT most FOR UPDATE SKIP LOCKED)
        || ARRAY(
            SELECT id FROM a2a_mesh.tasks WHERE NOT takes AND holder = me AND stage = 1
                AND EXISTS (SELECT FROM takers WHERE coalesce(backend = ANY (backends), true))
            LIMIT most FOR UPDATE SKIP LOCKED));
    has_released := FOUND;

    has_given := EXISTS (SELECT FROM a2a_mesh.tasks WHERE holder = me AND is_given);
    has_due := EXISTS (SELECT FROM a2a_mesh.pushes WHERE node = me AND due_at <= now_ms);
    live := ARRAY(SELECT node FROM a2a_mesh.leases WHERE abs(now_ms - renewed) <= lease_ms);
    moved := ARRAY(SELECT node FROM a2a_mesh.moves WHERE stamp IS NOT NULL);
    awaited := ARRAY(SELECT node FROM a2a_mesh.moves WHERE stamp IS NULL);
END $$;

CREATE FUNCTION a2a_mesh.leave(me bytea, my_process bigint, lease_ms bigint, lock_id bigint, most bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM a2a_mesh.leases WHERE node = me AND process = my_process;
    PERFORM pg_advisory_xact_lock(lock_id);
    RETURN a2a_mesh.share_out(ARRAY[me], lease_ms, most);
END $$;

CREATE FUNCTION a2a_mesh.counts(charge a2a_mesh.charges) RETURNS boolean LANGUAGE sql AS $$
    SELECT coalesce((SELECT holder IS NOT NULL FROM a2a_mesh.tasks WHERE id = charge.task), charge.void_at > a2a_mesh.now())
$$;

CREATE FUNCTION a2a_mesh.spent(name text, period bigint, ahead text[], OUT at_once bigint, OUT in_period bigint) LANGUAGE sql AS $$
    SELECT (SELECT count(*) FROM a2a_mesh.charges c WHERE account = name AND a2a_mesh.counts(c)) + more,
           coalesce((SELECT tasks FROM a2a_mesh.periods WHERE until = period AND account = name), 0) + more
    FROM (SELECT count(*) AS more FROM unnest(ahead) AS id
          WHERE NOT EXISTS (SELECT FROM a2a_mesh.charges WHERE account = name AND task = id)) AS others
$$;

-- Making it twice charges once. It need not wait for the disk, since the task's own commit follows it in the log.
CREATE FUNCTION a2a_mesh.charge(
    task_id text, names text[], ends bigint[], most_at_once bigint[], most_in_period bigint[], unstored_ms bigint
) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('synchronous_commit', 'off', true);
    PERFORM pg_advisory_xact_lock(key) FROM (SELECT hashtextextended(unnest(names), 0) AS key ORDER BY 1) AS keys;
    IF EXISTS (SELECT FROM a2a_mesh.charges WHERE account = names[1] AND task = task_id) THEN
        RETURN true;
    END IF;
    DELETE FROM a2a_mesh.charges c WHERE account = ANY (names) AND NOT a2a_mesh.counts(c);
    IF EXISTS (
        SELECT FROM unnest(names, ends, most_at_once, most_in_period) AS a(name, until, at_once, in_period),
            a2a_mesh.spent(a.name, a.until, '{}') AS s
        WHERE s.at_once >= a.at_once OR s.in_period >= a.in_period
    ) THEN
        RETURN false;
    END IF;
    INSERT INTO a2a_mesh.charges SELECT a2a_mesh.now() + unstored_ms, unnest(names), task_id;
    INSERT INTO a2a_mesh.periods AS old SELECT until, 1, name FROM unnest(names, ends) AS a(name, until) ORDER BY name
    ON CONFLICT (until, account) DO UPDATE SET tasks = old.tasks + 1;
    RETURN true;
END $$;

CREATE FUNCTION a2a_mesh.refund(task_id text, names text[], ends bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(key) FROM (SELECT hashtextextended(unnest(names), 0) AS key ORDER BY 1) AS keys;
    WITH refunded AS (
        DELETE FROM a2a_mesh.charges WHERE account = ANY (names) AND task = task_id
        AND NOT EXISTS (SELECT FROM a2a_mesh.tasks WHERE id = task_id) RETURNING account
    )
    UPDATE a2a_mesh.periods p SET tasks = tasks - 1 FROM unnest(names, ends) AS a(name, until)
    WHERE p.account = a.name AND p.until = a.until AND a.name IN (TABLE refunded);
END $$;
