-- Times are milliseconds since 1970, by this server's clock. JSON is kept as bytes, since callers'
-- text may hold NUL. What callers name is looked up by a digest, since it may be of any length.

CREATE TABLE a2a_mesh.store (
    id      bigint NOT NULL, -- by which nodes know that they share it
    version integer NOT NULL
);

-- The store's key is that of the first mesh secret. Each later secret has it here, sealed.
CREATE TABLE a2a_mesh.keys (
    secret bytea PRIMARY KEY, -- as in leases
    sealed bytea NOT NULL
);

CREATE TABLE a2a_mesh.leases (
    node        bytea PRIMARY KEY,
    process     bigint NOT NULL, -- drawn at each start
    secrets     bytea[] NOT NULL, -- a name for each mesh secret that it has
    renewed     bigint NOT NULL,
    since       bigint NOT NULL, -- it has been renewed with no gap from then on
    takes_tasks boolean NOT NULL,
    backends    text[] NOT NULL
);

CREATE TABLE a2a_mesh.tasks (
    term         bigint NOT NULL,
    serial       bigint NOT NULL,   -- of the last write
    sequence     bigint NOT NULL,   -- of the last event
    outlined     bigint NOT NULL,   -- the sequence that `outline` is of, or 0
    updated      bigint NOT NULL,
    listed_at    bigint,            -- `updated`, once a caller's task has ended
    stage_at     bigint NOT NULL,   -- 0, the deadline, or the end
    stage        smallint NOT NULL, -- 0 active, 1 interrupted, 2 ended
    state        smallint NOT NULL, -- A2A's protobuf number
    is_copy      boolean NOT NULL,  -- its home does not share this store
    is_given     boolean NOT NULL,  -- it is active, and its holder has yet to write it
    is_stranded  boolean NOT NULL,  -- its holder lacks `backend`
    went_wrong   boolean GENERATED ALWAYS AS (state IN (4, 5, 7)) STORED, -- failed, canceled or rejected
    id           text COLLATE "C" PRIMARY KEY,
    holder       bytea,             -- NULL once it has ended
    owner        text COLLATE "C" NOT NULL, -- empty for a void copy
    agent        text COLLATE "C" NOT NULL,
    key          bytea,
    conversation bytea,             -- NULL if its context was minted for it, and so names it
    worker       bytea,
    backend      text COLLATE "C",
    record       bytea NOT NULL,
    outline      bytea,
    headers      bytea,             -- sealed
    proposal     bytea
) WITH (fillfactor = 50);

-- No index has a column that a running turn's writes change, and their pages have room, so those writes touch none.
CREATE UNIQUE INDEX tasks_by_key ON a2a_mesh.tasks (key) WHERE key IS NOT NULL;
CREATE INDEX tasks_by_conversation ON a2a_mesh.tasks (conversation) WHERE conversation IS NOT NULL;
CREATE INDEX tasks_by_holder ON a2a_mesh.tasks (holder, stage, stage_at) WHERE holder IS NOT NULL;
CREATE INDEX tasks_given ON a2a_mesh.tasks (holder) WHERE is_given;
CREATE INDEX tasks_stranded ON a2a_mesh.tasks (holder) WHERE is_stranded;
CREATE INDEX tasks_by_owner ON a2a_mesh.tasks (owner, listed_at, id) WHERE listed_at IS NOT NULL;
CREATE INDEX tasks_gone_wrong ON a2a_mesh.tasks (id) WHERE went_wrong;
CREATE INDEX tasks_by_end ON a2a_mesh.tasks (stage_at) WHERE holder IS NULL;

CREATE TABLE a2a_mesh.events (
    sequence  bigint NOT NULL,
    epoch     bigint NOT NULL,
    stored_at bigint NOT NULL,
    is_chunk  boolean NOT NULL,
    task      text COLLATE "C" NOT NULL,
    body      bytea NOT NULL,
    PRIMARY KEY (task, sequence)
);

-- Compressing a large file would hold up every commit behind it.
ALTER TABLE a2a_mesh.events ALTER body SET STORAGE EXTERNAL;
ALTER TABLE a2a_mesh.tasks ALTER proposal SET STORAGE EXTERNAL;

-- How many tasks have ended. Each count is spread over stripes, so that nodes seldom wait for one row.
CREATE TABLE a2a_mesh.totals (
    owner  text COLLATE "C" NOT NULL,
    agent  text COLLATE "C" NOT NULL,
    state  smallint NOT NULL,
    stripe integer NOT NULL,
    tasks  bigint NOT NULL,
    PRIMARY KEY (owner, agent, state, stripe)
) WITH (fillfactor = 20);

CREATE TABLE a2a_mesh.pushes (
    cursor   bigint NOT NULL,
    latest   bigint NOT NULL, -- the task's sequence, kept here so that one row lock covers both
    failures bigint NOT NULL,
    due_at   bigint,          -- NULL when there is nothing to deliver
    task     text COLLATE "C" NOT NULL,
    id       bytea NOT NULL,
    node     bytea NOT NULL,  -- the one that delivers what is due
    owner    text COLLATE "C" NOT NULL,
    host     text COLLATE "C" NOT NULL,
    version  text NOT NULL,   -- of A2A
    config   bytea NOT NULL,
    PRIMARY KEY (task, id)
);

CREATE INDEX pushes_by_due ON a2a_mesh.pushes (node, due_at) WHERE due_at IS NOT NULL;

-- What agents call each task and its conversation. Rows outlast their tasks.
CREATE TABLE a2a_mesh.names (
    stored_at    bigint NOT NULL,
    has_context  boolean NOT NULL,
    task         text COLLATE "C" PRIMARY KEY,
    owner        text COLLATE "C" NOT NULL,
    agent        text COLLATE "C" NOT NULL,
    conversation bytea, -- as in tasks
    agents_task  bytea NOT NULL,
    backend      text COLLATE "C",
    names        bytea NOT NULL
);

CREATE INDEX names_by_conversation ON a2a_mesh.names (conversation, stored_at) WHERE conversation IS NOT NULL;
CREATE INDEX names_by_agents_task ON a2a_mesh.names (agents_task);
CREATE INDEX names_by_age ON a2a_mesh.names (stored_at);

-- Which replica has each conversation.
CREATE TABLE a2a_mesh.places (
    version   bigint NOT NULL,
    stored_at bigint NOT NULL,
    subject   bytea NOT NULL,
    agent     text COLLATE "C" NOT NULL,
    task      text COLLATE "C" NOT NULL,
    worker    bytea,
    PRIMARY KEY (subject, agent)
);

CREATE INDEX places_by_age ON a2a_mesh.places (stored_at);

-- The tasks that are charged to budgets and may be unfinished, and how many each period has had.
CREATE TABLE a2a_mesh.charges (
    void_at bigint NOT NULL, -- unless the task is stored by then
    account text COLLATE "C" NOT NULL,
    task    text COLLATE "C" NOT NULL,
    PRIMARY KEY (account, task)
);

CREATE TABLE a2a_mesh.periods (
    until   bigint NOT NULL, -- by the nodes' clocks
    tasks   bigint NOT NULL,
    account text COLLATE "C" NOT NULL,
    PRIMARY KEY (until, account)
) WITH (fillfactor = 50);

CREATE TABLE a2a_mesh.members (
    node        bytea PRIMARY KEY,
    record      bytea NOT NULL, -- a Signed of mesh.proto
    incarnation bigint NOT NULL,
    revision    bigint NOT NULL,
    seen        bigint NOT NULL
);

-- Revocations and grants. Nodes judge which grant is the latest, so none replaces another here.
CREATE TABLE a2a_mesh.proofs (
    is_grant boolean NOT NULL,
    digest   bytea PRIMARY KEY,
    proof    bytea NOT NULL -- a Signed of mesh.proto
);

CREATE TABLE a2a_mesh.invites (
    digest  bytea PRIMARY KEY, -- SHA-256 of the secret
    mesh    bytea NOT NULL,    -- the mesh's key: a new mesh secret voids every invite
    name    text NOT NULL,
    agents  text[] NOT NULL,
    expires bigint NOT NULL,
    node    bytea,             -- who redeemed it
    uses    bigint             -- of one for several nodes: how many it still admits
);

-- The core nodes that had stores of their own.
CREATE TABLE a2a_mesh.moves (
    node        bytea PRIMARY KEY,
    stamp       text,  -- of its files when they were moved. NULL until then
    moved_until bigint -- the time of its last event then, by its own clock
);
