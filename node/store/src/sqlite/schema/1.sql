-- Times are milliseconds since 1970. Task ids begin with their time, so nearly every insert appends.

CREATE TABLE tasks (
    number     INTEGER PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,
    owner      TEXT NOT NULL,    -- empty for a void copy, which no lookup may find
    agent      TEXT NOT NULL,
    context_id TEXT,             -- NULL if it was minted for this task, and so names it
    key        INTEGER,          -- the start of the digest by which a retry finds it
    holder     TEXT NOT NULL,    -- the worker's short id, once it has begun the task
    state      INTEGER NOT NULL, -- A2A's protobuf number
    updated    INTEGER NOT NULL,
    stage      INTEGER NOT NULL, -- 0 active, 1 interrupted, 2 ended
    stage_at   INTEGER NOT NULL, -- 0, the deadline, or the end
    record     TEXT NOT NULL     -- JSON
) STRICT;

CREATE INDEX tasks_by_stage ON tasks (stage, stage_at);
CREATE INDEX tasks_by_owner ON tasks (owner, updated, id, agent, state, holder);
CREATE INDEX tasks_by_key ON tasks (key) WHERE key IS NOT NULL;
CREATE INDEX tasks_by_context ON tasks (owner, context_id, updated, id) WHERE context_id IS NOT NULL;

-- How many tasks have ended, so that a list can give its total without visiting them.
CREATE TABLE totals (
    owner  TEXT NOT NULL,
    agent  TEXT NOT NULL,
    state  INTEGER NOT NULL,
    holder TEXT NOT NULL,
    tasks  INTEGER NOT NULL,
    PRIMARY KEY (owner, agent, state, holder)
) STRICT, WITHOUT ROWID;

CREATE TABLE events (
    place     INTEGER PRIMARY KEY, -- the task's number << 24 | the sequence, which saves an index
    epoch     INTEGER NOT NULL,
    stored_at INTEGER NOT NULL,
    body      TEXT NOT NULL        -- JSON
) STRICT;

CREATE TABLE pushes (
    task     TEXT NOT NULL,
    id       TEXT NOT NULL,
    config   TEXT NOT NULL, -- JSON
    version  TEXT NOT NULL, -- of A2A
    cursor   INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    due_at   INTEGER,       -- NULL when there is nothing to deliver
    PRIMARY KEY (task, id)
) STRICT, WITHOUT ROWID;

CREATE INDEX pushes_by_due ON pushes (due_at) WHERE due_at IS NOT NULL;

CREATE TABLE witnessed (
    owner     TEXT NOT NULL,
    subject   TEXT NOT NULL, -- a key or a context
    task      TEXT NOT NULL,
    agent     TEXT NOT NULL,
    worker    BLOB NOT NULL,
    stored_at INTEGER NOT NULL,
    PRIMARY KEY (owner, subject)
) STRICT, WITHOUT ROWID;

CREATE INDEX witnessed_by_age ON witnessed (stored_at);

CREATE TABLE members (
    node   BLOB PRIMARY KEY,
    record BLOB NOT NULL, -- a Signed of mesh.proto
    seen   INTEGER NOT NULL
) STRICT;

CREATE TABLE revocations (
    node  BLOB PRIMARY KEY,
    proof BLOB NOT NULL -- a Signed of mesh.proto
) STRICT;

CREATE TABLE invites (
    digest  BLOB PRIMARY KEY, -- SHA-256 of the secret
    mesh    BLOB NOT NULL,    -- the mesh's key: a new mesh secret voids every invite
    name    TEXT NOT NULL,
    agents  TEXT NOT NULL,    -- JSON
    expires INTEGER NOT NULL,
    node    BLOB              -- who redeemed it
) STRICT;

CREATE TABLE counters (
    name  TEXT PRIMARY KEY,
    value INTEGER NOT NULL
) STRICT;
