-- What this node's agents call each task and its conversation. Rows outlast their tasks.
CREATE TABLE names (
    number         INTEGER PRIMARY KEY, -- rises with stored_at, which saves an index
    task           TEXT NOT NULL UNIQUE,
    owner          TEXT NOT NULL,
    agent          TEXT NOT NULL,
    context_id     TEXT NOT NULL,
    agents_task    TEXT NOT NULL,       -- either may be empty
    agents_context TEXT NOT NULL,
    stored_at      INTEGER NOT NULL
) STRICT;

-- A context that was minted for a task names that task.
CREATE INDEX names_by_context ON names (owner, context_id) WHERE context_id != 'conv-' || task;
CREATE INDEX names_by_agents_task ON names (agent, agents_task);

-- Format 1 has them in the handles of the a2a backend, which are JSON inside a JSON string.
INSERT INTO names
SELECT NULL, id, owner, agent, context_id, handle ->> 'task', handle ->> 'context', updated
FROM (
    SELECT id, owner, agent, updated, record ->> 'context_id' AS context_id,
           iif(json_valid(record ->> 'handle'), record ->> 'handle', '{}') AS handle
    FROM tasks WHERE owner != '' AND json_valid(record)
)
WHERE json_type(handle, '$.task') = 'text' AND json_type(handle, '$.context') = 'text'
ORDER BY updated;

-- A large task's view without its content, as JSON, so that it is not made from the whole log.
ALTER TABLE tasks ADD COLUMN outline TEXT;
-- The headers that go on to the agent, sealed. NULL once the task has ended.
ALTER TABLE tasks ADD COLUMN headers BLOB;

-- The events that are no chunks, so that a history is read without the output. A task's first eight
-- are quick to go through, and are here only if they are large. Older sqlite3 tools lack octet_length().
CREATE INDEX events_said ON events (place)
WHERE (place & 0xffffff > 8 OR length(CAST(body AS BLOB)) > 4096) AND substr(body, 1, 11) != '{"artifact"';

-- Delivery is shared fairly by these.
ALTER TABLE pushes ADD COLUMN owner TEXT NOT NULL DEFAULT '';
ALTER TABLE pushes ADD COLUMN host TEXT NOT NULL DEFAULT '';
UPDATE pushes SET owner = ifnull((SELECT owner FROM tasks WHERE id = task), '');
DROP INDEX pushes_by_due;
CREATE INDEX pushes_by_due ON pushes (due_at, owner, host) WHERE due_at IS NOT NULL;

-- One row, which is written to find out whether a store that has failed can write again.
CREATE TABLE probe (filler BLOB NOT NULL) STRICT;

-- Of an invite for several nodes: how many it still admits.
ALTER TABLE invites ADD COLUMN uses INTEGER;

CREATE TABLE grants (
    node  BLOB PRIMARY KEY,
    proof BLOB NOT NULL -- a Signed of mesh.proto
) STRICT;

-- Of the last writer. A write of an earlier term is refused.
ALTER TABLE tasks ADD COLUMN term INTEGER NOT NULL DEFAULT 0;

-- The answers that this node has stored as their tasks' home, and that their workers have not taken.
CREATE TABLE proposals (
    number INTEGER PRIMARY KEY, -- the task's
    turn   TEXT NOT NULL        -- JSON
) STRICT;

-- Where keys, conversations and tasks are: those that this node keeps, and those of its own tasks.
CREATE TABLE entries (
    subject   BLOB NOT NULL,
    agent     TEXT NOT NULL,
    task      TEXT NOT NULL,
    worker    BLOB,
    version   INTEGER NOT NULL, -- 0 for a claim
    target    TEXT NOT NULL,
    digest    TEXT NOT NULL,
    stored_at INTEGER NOT NULL,
    unsent    INTEGER NOT NULL, -- its keepers may lack it
    PRIMARY KEY (subject, agent, task)
) STRICT, WITHOUT ROWID;

CREATE INDEX entries_by_age ON entries (version = 0, stored_at);
CREATE INDEX entries_unsent ON entries (subject) WHERE unsent;

-- At most one row: how much of the ring this node answers for, as JSON.
CREATE TABLE share (state TEXT NOT NULL) STRICT;

-- The tasks that are charged to budgets and may be unfinished, and how many each period has had.
CREATE TABLE charges (
    account    TEXT NOT NULL,
    task       TEXT NOT NULL,
    charged_at INTEGER NOT NULL,
    PRIMARY KEY (account, task)
) STRICT, WITHOUT ROWID;

CREATE TABLE periods (
    until   INTEGER NOT NULL,
    account TEXT NOT NULL,
    tasks   INTEGER NOT NULL,
    PRIMARY KEY (until, account)
) STRICT, WITHOUT ROWID;

-- The tasks of format 1 are gone through in format_1.rs, which also drops the table `witnessed`.
