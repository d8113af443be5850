-- 0 is a tool receipt, 1 a child receipt and 2 a read.
DROP INDEX outbox_by_kind;
ALTER TABLE outbox RENAME COLUMN is_child TO kind;
