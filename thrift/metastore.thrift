// The part of the Hive Metastore's protocol that hive-acid uses. `make thrift` generates src/generated.rs from it.
//
// Only call names, field ids and types reach the wire, so fields carry this project's names. Every field that a
// server may leave out is optional: the Rust generator would read an unqualified one that is absent as zero.
// Enumerations are plain i32, with their values in src/codes.rs, since each generation adds some.

exception MetaException { 1: optional string message }
exception NoSuchObjectException { 1: optional string message }
exception AlreadyExistsException { 1: optional string message }
exception InvalidObjectException { 1: optional string message }
exception InvalidOperationException { 1: optional string message }
exception ConfigValSecurityException { 1: optional string message }
exception NoSuchTxnException { 1: optional string message }
exception TxnAbortedException { 1: optional string message }
exception TxnOpenException { 1: optional string message }
exception NoSuchLockException { 1: optional string message }

// Catalog

struct Database {
  1: optional string name
  2: optional string comment
  3: optional string location
  4: optional map<string, string> parameters
  6: optional string owner
}

struct Column {
  1: optional string name
  2: optional string hive_type
  3: optional string comment
}

struct SerDe {
  2: optional string library
  3: optional map<string, string> parameters
}

struct SortColumn {
  1: optional string name
  2: optional i32 order
}

struct Skew {
  1: optional list<string> columns
  2: optional list<list<string>> values
  3: optional map<list<string>, string> directories
}

struct Storage {
  1: optional list<Column> columns
  2: optional string location
  3: optional string input_format
  4: optional string output_format
  6: optional i32 buckets
  7: optional SerDe serde
  8: optional list<string> bucket_columns
  9: optional list<SortColumn> sort_columns
  10: optional map<string, string> parameters
  11: optional Skew skew
  12: optional bool has_skew_directories
}

struct Table {
  1: optional string name
  2: optional string database
  3: optional string owner
  4: optional i32 created_at
  7: optional Storage storage
  8: optional list<Column> partition_columns
  9: optional map<string, string> parameters
  10: optional string view_original_text
  11: optional string view_expanded_text
  12: optional string kind
}

struct Partition {
  1: optional list<string> values
  2: optional string database
  3: optional string table
  6: optional Storage storage
  7: optional map<string, string> parameters
}

struct ClientCapabilities { 1: required list<i32> values }

struct GetTableRequest {
  1: required string database
  2: required string table
  3: optional ClientCapabilities capabilities
}

struct GetTableResponse { 1: required Table table }

struct GetTablesRequest {
  1: required string database
  2: optional list<string> tables
  3: optional ClientCapabilities capabilities
}

struct GetTablesResponse { 1: required list<Table> tables }

struct AddPartitionsRequest {
  1: required string database
  2: required string table
  3: required list<Partition> partitions
  4: required bool if_not_exists
  5: optional bool need_result
}

struct AddPartitionsResponse { 1: optional list<Partition> partitions }

struct ConstraintsRequest {
  1: required string catalog
  2: required string database
  3: required string table
}

struct NotNullConstraint {
  1: optional string catalog
  2: optional string database
  3: optional string table
  4: optional string column
  6: optional bool enabled
}

// CHECK and DEFAULT constraints have the same fields.
struct ExpressionConstraint {
  1: optional string catalog
  2: optional string database
  3: optional string table
  4: optional string column
  5: optional string expression
  7: optional bool enabled
}

struct NotNullConstraints { 1: required list<NotNullConstraint> constraints }
struct ExpressionConstraints { 1: required list<ExpressionConstraint> constraints }

// We never send one, but a call lists them.
struct KeyConstraint {}

struct CreateTableRequest {
  1: required Table table
  6: optional list<NotNullConstraint> not_null
  7: optional list<ExpressionConstraint> defaults
  9: optional list<string> processor_capabilities
  10: optional string processor
}

// Transactions

struct OpenTxnsRequest {
  1: required i32 count
  2: required string user
  3: required string host
  4: optional string agent
  7: optional i32 kind
}

struct OpenTxnsResponse { 1: required list<i64> txn_ids }
struct AbortTxnRequest { 1: required i64 txn_id }

struct CommitTxnRequest {
  1: required i64 txn_id
  6: optional bool exclusive_write_enabled
}

// Hive 2.3 sends field 2 as a set, which is encoded as a list is, and no field 4.
struct OpenTxnList {
  1: required i64 high_watermark
  2: required list<i64> txn_ids
  4: optional binary aborted_bits
}

struct TxnInfo {
  1: required i64 txn_id
  2: required i32 state
  3: required string user
  4: required string host
  5: optional string agent
  8: optional i64 started_at
  9: optional i64 last_heartbeat_at
}

struct TxnInfoList {
  1: required i64 high_watermark
  2: required list<TxnInfo> txns
}

struct ValidWriteIdsRequest {
  1: required list<string> tables
  2: required string txn_list
}

struct TableWriteIds {
  2: required i64 high_watermark
  3: required list<i64> invalid_ids
  5: required binary aborted_bits
}

struct ValidWriteIdsResponse { 1: required list<TableWriteIds> tables }

struct AllocateWriteIdsRequest {
  1: required string database
  2: required string table
  3: optional list<i64> txn_ids
}

struct TxnWriteId {
  1: required i64 txn_id
  2: required i64 write_id
}

struct AllocateWriteIdsResponse { 1: required list<TxnWriteId> write_ids }

// As Hive 3.1 and later number it.
struct WrittenPartitions {
  1: required i64 txn_id
  2: required i64 write_id
  3: required string database
  4: required string table
  5: required list<string> partitions
  6: optional i32 operation
}

struct HeartbeatRequest {
  1: optional i64 lock_id
  2: optional i64 txn_id
}

// Locks

struct LockComponent {
  1: required i32 mode
  2: required i32 level
  3: required string database
  4: optional string table
  5: optional string partition
  6: optional i32 operation
  7: optional bool transactional
  8: optional bool dynamic_partitions
}

struct LockRequest {
  1: required list<LockComponent> components
  2: optional i64 txn_id
  3: required string user
  4: required string host
  5: optional string agent
}

struct LockResponse {
  1: required i64 lock_id
  2: required i32 state
}

struct LockId { 1: required i64 lock_id }

struct ShowLocksRequest {
  1: optional string database
  2: optional string table
}

struct LockInfo {
  1: required i64 lock_id
  2: required string database
  3: optional string table
  4: optional string partition
  5: required i32 state
  6: required i32 mode
  7: optional i64 txn_id
  9: optional i64 acquired_at
  10: required string user
  11: required string host
  13: optional string agent
}

struct ShowLocksResponse { 1: optional list<LockInfo> locks }

// Compaction queue

struct ShowCompactionsRequest {
  3: optional string database
  4: optional string table
}

struct CompactionInfo {
  1: required string database
  2: required string table
  3: optional string partition
  4: required i32 kind
  5: required string state
  6: optional string worker
  7: optional i64 started_at
  9: optional i64 highest_write_id
  13: optional i64 id
  14: optional string error
  20: optional string pool
  22: optional i64 txn_id
}

struct CompactionRequest {
  1: required string database
  2: required string table
  3: optional string partition
  4: required i32 kind
  9: optional string pool
}

struct CompactionResponse {
  2: required string state
  3: required bool accepted
  4: optional string error
}

struct CompactionJob {
  1: required i64 id
  2: required string database
  3: required string table
  4: optional string partition
  5: required i32 kind
  6: optional string run_as
  12: optional i64 highest_write_id
  13: optional string error
}

struct ClaimRequest {
  1: optional string worker
  2: optional string version
  3: optional string pool
}

struct ClaimResponse { 1: optional CompactionJob job }
struct ShowCompactionsResponse { 1: required list<CompactionInfo> compactions }

service Metastore {
  list<string> set_ugi(1: string user, 2: list<string> groups) throws (1: MetaException meta)
  string get_config_value(1: string name, 2: string fallback) throws (1: ConfigValSecurityException refused)

  void create_database(1: Database database)
    throws (1: AlreadyExistsException exists, 2: InvalidObjectException invalid, 3: MetaException meta)
  Database get_database(1: string name) throws (1: NoSuchObjectException missing, 2: MetaException meta)
  void drop_database(1: string name, 2: bool delete_data, 3: bool cascade)
    throws (1: NoSuchObjectException missing, 2: InvalidOperationException invalid, 3: MetaException meta)
  list<string> get_all_databases() throws (1: MetaException meta)

  void create_table(1: Table table)
    throws (1: AlreadyExistsException exists, 2: InvalidObjectException invalid, 3: MetaException meta,
            4: NoSuchObjectException missing)
  void create_table_with_constraints(1: Table table, 2: list<KeyConstraint> primary_keys,
      3: list<KeyConstraint> foreign_keys, 4: list<KeyConstraint> unique_keys, 5: list<NotNullConstraint> not_null,
      6: list<ExpressionConstraint> defaults, 7: list<ExpressionConstraint> checks)
    throws (1: AlreadyExistsException exists, 2: InvalidObjectException invalid, 3: MetaException meta,
            4: NoSuchObjectException missing)
  void create_table_req(1: CreateTableRequest request)
    throws (1: AlreadyExistsException exists, 2: InvalidObjectException invalid, 3: MetaException meta,
            4: NoSuchObjectException missing)
  GetTableResponse get_table_req(1: GetTableRequest request)
    throws (1: MetaException meta, 2: NoSuchObjectException missing)
  Table get_table(1: string database, 2: string table) throws (1: MetaException meta, 2: NoSuchObjectException missing)
  list<Table> get_table_objects_by_name(1: string database, 2: list<string> tables)
    throws (1: MetaException meta, 2: InvalidOperationException invalid, 3: NoSuchObjectException missing)
  GetTablesResponse get_table_objects_by_name_req(1: GetTablesRequest request)
    throws (1: MetaException meta, 2: InvalidOperationException invalid, 3: NoSuchObjectException missing)
  list<string> get_all_tables(1: string database) throws (1: MetaException meta)
  void drop_table(1: string database, 2: string table, 3: bool delete_data)
    throws (1: NoSuchObjectException missing, 2: MetaException meta)

  NotNullConstraints get_not_null_constraints(1: ConstraintsRequest request)
    throws (1: MetaException meta, 2: NoSuchObjectException missing)
  ExpressionConstraints get_check_constraints(1: ConstraintsRequest request)
    throws (1: MetaException meta, 2: NoSuchObjectException missing)
  ExpressionConstraints get_default_constraints(1: ConstraintsRequest request)
    throws (1: MetaException meta, 2: NoSuchObjectException missing)

  list<string> get_partition_names(1: string database, 2: string table, 3: i16 limit)
    throws (1: NoSuchObjectException missing, 2: MetaException meta)
  list<Partition> get_partitions_by_names(1: string database, 2: string table, 3: list<string> names)
    throws (1: MetaException meta, 2: NoSuchObjectException missing, 3: InvalidObjectException invalid)
  AddPartitionsResponse add_partitions_req(1: AddPartitionsRequest request)
    throws (1: InvalidObjectException invalid, 2: AlreadyExistsException exists, 3: MetaException meta)
  bool drop_partition_by_name(1: string database, 2: string table, 3: string name, 4: bool delete_data)
    throws (1: NoSuchObjectException missing, 2: MetaException meta)

  OpenTxnsResponse open_txns(1: OpenTxnsRequest request)
  void commit_txn(1: CommitTxnRequest request)
    throws (1: NoSuchTxnException no_txn, 2: TxnAbortedException aborted)
  void abort_txn(1: AbortTxnRequest request) throws (1: NoSuchTxnException no_txn)
  void heartbeat(1: HeartbeatRequest request)
    throws (1: NoSuchLockException no_lock, 2: NoSuchTxnException no_txn, 3: TxnAbortedException aborted)
  OpenTxnList get_open_txns()
  TxnInfoList get_open_txns_info()
  ValidWriteIdsResponse get_valid_write_ids(1: ValidWriteIdsRequest request)
    throws (1: NoSuchTxnException no_txn, 2: MetaException meta)
  AllocateWriteIdsResponse allocate_table_write_ids(1: AllocateWriteIdsRequest request)
    throws (1: NoSuchTxnException no_txn, 2: TxnAbortedException aborted, 3: MetaException meta)
  void add_write_ids_to_min_history(1: i64 txn_id, 2: map<string, i64> lowest_needed) throws (1: MetaException meta)
  void add_dynamic_partitions(1: WrittenPartitions request)
    throws (1: NoSuchTxnException no_txn, 2: TxnAbortedException aborted)

  LockResponse lock(1: LockRequest request) throws (1: NoSuchTxnException no_txn, 2: TxnAbortedException aborted)
  LockResponse check_lock(1: LockId request)
    throws (1: NoSuchTxnException no_txn, 2: TxnAbortedException aborted, 3: NoSuchLockException no_lock)
  void unlock(1: LockId request) throws (1: NoSuchLockException no_lock, 2: TxnOpenException open)
  ShowLocksResponse show_locks(1: ShowLocksRequest request)

  ShowCompactionsResponse show_compact(1: ShowCompactionsRequest request)
  CompactionResponse compact2(1: CompactionRequest request)
  ClaimResponse find_next_compact2(1: ClaimRequest request) throws (1: MetaException meta)
  void update_compactor_state(1: CompactionJob job, 2: i64 txn_id)
  void mark_compacted(1: CompactionJob job) throws (1: MetaException meta)
  void mark_refused(1: CompactionJob job) throws (1: MetaException meta)
  void mark_failed(1: CompactionJob job) throws (1: MetaException meta)
  void mark_cleaned(1: CompactionJob job) throws (1: MetaException meta)
}
