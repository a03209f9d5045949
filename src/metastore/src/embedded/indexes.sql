-- Indexes that keep a call's cost independent of the size of the warehouse. They are added to any file that lacks them.
-- SQLite maintains them for a release that does not know them too, so they do not change the file's format version.

-- One transaction that stays open keeps the rows of all that commit meanwhile.
CREATE INDEX IF NOT EXISTS txns_by_state ON txns (state, last_concurrent_txn);

-- A new table at its default location is compared only with these tables. A damaged definition is among them, and
-- does not keep the index from being built. `HAS_LOCATION` in `definitions.rs` must have the same condition.
CREATE INDEX IF NOT EXISTS tables_with_location ON tables (name)
    WHERE iif(json_valid(definition), json_extract(definition, '$.location'), 1) IS NOT NULL;
