CREATE TABLE configuration (id INTEGER PRIMARY KEY CHECK (id = 1), recorded TEXT NOT NULL);
