CREATE TABLE tool_lists (server TEXT PRIMARY KEY, first_stamp TEXT NOT NULL, stamp TEXT NOT NULL);
CREATE TABLE tool_definitions (
    server TEXT NOT NULL, hash TEXT NOT NULL, tool TEXT NOT NULL, accepted INTEGER NOT NULL,
    seen_at_millis INTEGER NOT NULL, definition TEXT NOT NULL, PRIMARY KEY (server, hash)
);
CREATE INDEX tool_definitions_by_tool ON tool_definitions (server, accepted, tool, seen_at_millis);
