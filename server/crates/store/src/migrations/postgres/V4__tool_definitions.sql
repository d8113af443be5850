CREATE TABLE tool_lists (server BYTEA PRIMARY KEY, first_stamp BYTEA NOT NULL, stamp BYTEA NOT NULL);
CREATE TABLE tool_definitions (
    server BYTEA NOT NULL, hash BYTEA NOT NULL, tool BYTEA NOT NULL, accepted BIGINT NOT NULL,
    seen_at_millis BIGINT NOT NULL, definition BYTEA NOT NULL, PRIMARY KEY (server, hash)
);
CREATE INDEX tool_definitions_by_tool ON tool_definitions (server, accepted, tool, seen_at_millis);
CREATE TABLE policy_texts (hash BYTEA PRIMARY KEY, is_sent BIGINT NOT NULL, files BYTEA NOT NULL);

UPDATE chio_format SET version = 4;
