CREATE TABLE log_start (salt INTEGER NOT NULL, counts TEXT NOT NULL);
INSERT INTO log_start VALUES (random(), '[]');
