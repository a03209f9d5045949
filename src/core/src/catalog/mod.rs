//! Creates, alters, registers and drops databases, tables and views.
//!
//! The methods of `Warehouse` and `Table` call into this module. These changes take effect in the Metastore at once,
//! and no abort undoes them, so their checks come first. `protections` and `nested_tables` have the checks that writing
//! and maintenance use too.

pub(crate) mod activity;
pub(crate) mod alter;
pub(crate) mod constraints;
pub(crate) mod discovery;
pub(crate) mod draft;
pub(crate) mod lifecycle;
pub(crate) mod nested_tables;
pub(crate) mod new_table;
pub(crate) mod protections;
pub(crate) mod register;
pub(crate) mod rename;
pub(crate) mod replication;
pub(crate) mod statistics;
pub(crate) mod views;
