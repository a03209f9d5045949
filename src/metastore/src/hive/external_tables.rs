//! This module implements [`ExternalTables`] for Hive's Metastore. The module `alter` does the changes.

use hive_acid_common::Result;
use hive_acid_storage::Location;
use hive_metastore_thrift::{self as wire, TMetastoreSyncClient};

use super::{HiveMetastore, alter, convert};
use crate::{Alteration, ExternalTables, Metastore, TableDefinition, TableName};

impl ExternalTables for HiveMetastore {
    fn is_view(&mut self, name: &TableName) -> Result<bool> {
        Ok(self.wire_table(name)?.kind.is_some_and(|kind| kind.ends_with("_VIEW")))
    }

    fn table_locations(&mut self) -> Result<Vec<(String, Location)>> {
        let mut found = Vec::new();
        for database in self.databases()? {
            self.for_each_table(&database, |table| {
                let name = format!("{database}.{}", table.name.unwrap_or_default());
                let location = table.storage.and_then(|storage| convert::location_from_wire(&storage.location?).ok());
                found.extend(location.map(|location| (name, location)));
            })?;
        }
        Ok(found)
    }

    fn create_external(&mut self, table: &TableDefinition, classes: Option<[&str; 3]>) -> Result<()> {
        let mut table = convert::table_to_wire(table, &self.identity.user)?;
        table.kind = Some("EXTERNAL_TABLE".into());
        table.parameters.get_or_insert_default().insert("EXTERNAL".into(), "TRUE".into());
        if let Some((storage, [input, output, serde])) = table.storage.as_mut().zip(classes) {
            storage.input_format = Some(input.into());
            storage.output_format = Some(output.into());
            storage.serde = Some(wire::SerDe { library: Some(serde.into()), parameters: Some([].into()) });
        }
        if self.dialect()?.checks_client_capabilities {
            let capabilities = vec!["EXTREAD".to_owned(), "EXTWRITE".to_owned()];
            let request = wire::CreateTableRequest::new(table, vec![], vec![], capabilities, "hive-acid".to_owned());
            self.once(|stub| stub.create_table_req(request))
        } else {
            self.once(|stub| stub.create_table(table))
        }
    }

    fn alter_external(&mut self, name: &TableName, change: &Alteration, expected: (&str, &str)) -> Result<()> {
        let dialect = self.dialect()?;
        self.once(|stub| alter::alter_external(stub, name, change, expected, &dialect))
    }
}
