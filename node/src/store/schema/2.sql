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

CREATE INDEX names_by_context ON names (owner, context_id);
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
