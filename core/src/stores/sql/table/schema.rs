//! Finding the tables, creating those that are missing, and refusing one whose shape would break the lock.

use super::format::{Column, FENCE_SUFFIX, Holds, RECORD_COLUMNS, RECORDS_SUFFIX, records_definition};
use super::statements::Table;
use super::{Layout, Options, line};
use crate::stores::common::check::{Checks, fail};
use crate::stores::common::prelude::*;
use crate::stores::sql::dialect::Product::{self, MySql, Postgres};
use crate::stores::sql::dialect::Session;
use crate::stores::sql::marks;
use crate::stores::sql::rows::{Cells, TextRow};

/// The columns of [`Wanted::describe`], which gives a row for each column of the table.
const SCHEMA: usize = 0;
const NAME: usize = 1;
const TYPE: usize = 2;
const SIZE: usize = 3;
const IS_WHOLE_KEY: usize = 4;
const IS_DURABLE: usize = 5;
const COLLATION: usize = 6;

struct Wanted<'a> {
    product: Product,
    options: &'a Options,
    schema: Option<&'a str>,
    name: &'a str,
    columns: &'static [Column],
    definition: &'static str,
}

pub(super) async fn find_or_create(
    session: &mut dyn Session,
    product: Product,
    options: &Options,
    checks: Checks,
) -> Result<Table> {
    let layout = options.layout;
    let (schema, name) = (options.schema.as_deref(), &*options.table);
    let (columns, definition) = (layout.columns(product), layout.definition(product));
    let locks = Wanted { product, options, schema, name, columns, definition };
    let records_name = format!("{name}{RECORDS_SUFFIX}");
    let records = |schema| {
        let definition = records_definition(product);
        Wanted { schema, name: &records_name, columns: RECORD_COLUMNS, definition, ..locks }
    };
    let also = if layout == Layout::Own { String::new() } else { format!("\n{};", records(schema).create()) };
    let found = locks.ensure(session, &also).await?;
    if !found[0].is_true(IS_DURABLE) {
        let (what, remedy) = match product {
            Postgres => ("unlogged or temporary", "SET LOGGED"),
            MySql => ("not on InnoDB", "ENGINE=InnoDB"),
        };
        let risk = format!("the table {name} is {what}, so a crash would free its locks");
        checks
            .enforce(fail("durability", format!("{risk}; run ALTER TABLE {} {remedy}", locks.full_name())))?;
    }
    let schema = Some(found[0].text(SCHEMA));
    let records = (layout != Layout::Own).then(|| records(schema));
    if let Some(records) = &records {
        records.ensure(session, "").await?;
    }
    Ok(Table {
        product,
        layout,
        name: Wanted { schema, ..locks }.full_name(),
        records: records.map(|records| records.full_name()),
        fence: Wanted { schema, name: &format!("{name}{FENCE_SUFFIX}"), ..locks }.full_name(),
        marks: Wanted { schema, name: &format!("{name}{}", marks::SUFFIX), ..locks }.full_name(),
        line: Wanted { schema, name: &format!("{name}{}", line::SUFFIX), ..locks }.full_name(),
        key_width: size(&found[0]),
        owner_width: size(&found[1]),
        collation: found[0].present(COLLATION),
    })
}

fn size(column: &TextRow) -> u64 {
    column.number(SIZE).unwrap_or(u64::MAX)
}

fn can_hold(column: &TextRow, holds: Holds) -> bool {
    let kind = column.text(TYPE);
    match holds {
        Holds::Bytes => matches!(kind, "bytea" | "varbinary"),
        Holds::Text => kind.ends_with("text") || kind.ends_with("char") || kind == "varbinary",
        Holds::Seconds => matches!(kind, "int4" | "int8" | "int" | "bigint"),
        Holds::Instant => matches!(kind, "timestamptz" | "datetime"),
        Holds::Time => matches!(kind, "timestamp" | "datetime"),
        Holds::Flag => kind == "bool",
    }
}

impl Wanted<'_> {
    fn full_name(&self) -> String {
        let parts = self.schema.into_iter().chain([self.name]).map(|part| self.product.quoted(part));
        parts.collect::<Vec<_>>().join(".")
    }

    fn create(&self) -> String {
        format!("CREATE TABLE IF NOT EXISTS {} {}", self.full_name(), self.definition)
    }

    fn with_search_path(&self, statement: &str) -> String {
        match self.options.search_path.as_deref().filter(|_| self.product == Postgres) {
            Some(path) => {
                let set = format!("PERFORM set_config('search_path', {}, true)", Postgres.text(path));
                format!("DO {}; {statement}", Postgres.text(&format!("BEGIN {set}; END")))
            }
            None => statement.into(),
        }
    }

    /// The table's columns in the order of `self.columns`. `also` is what else to create by hand.
    async fn ensure(&self, session: &mut dyn Session, also: &str) -> Result<Vec<TextRow>> {
        let mut found = session.query(self.describe()).await?;
        if found.is_empty() {
            let created = self.try_to_create(session).await;
            // A rival may have been first.
            found = session.query(self.describe()).await?;
            if found.is_empty() {
                let error = created.err().unwrap_or_else(|| Error::refused("it stays hidden"));
                return Err(error.reworded(|cause| {
                    let (name, create) = (self.name, self.create());
                    format!(
                        "the table {name} does not exist, or this account has no right to it, and it was not \
                         created: {cause}\nTo create it:\n{create};{also}"
                    )
                }));
            }
        }
        self.arrange(found).map_err(|problem| {
            Error::refused(format!(
                "the table {} does not fit layout={}: {problem}; name another with table=, or make it like \
                 this:\n{};",
                self.name,
                self.options.layout.name(),
                self.create()
            ))
        })
    }

    async fn try_to_create(&self, session: &mut dyn Session) -> Result<()> {
        if !self.options.may_create {
            return Err(Error::refused("the URL has create=false"));
        }
        // Clients that each had a table of their own would not exclude each other.
        let similar = session.query(self.find_similar()).await?;
        if let Some(other) = similar.first() {
            let other = format!("{}.{}", other.text(0), other.text(1));
            return Err(Error::refused(format!(
                "there is already a table {other}; to share its locks, add table={other} to the URL"
            )));
        }
        session.query(self.with_search_path(&self.create())).await?;
        if self.name == self.options.table
            && matches!(self.options.layout, Layout::Laravel | Layout::ShedLock)
        {
            let table = self.name;
            log!(
                warn,
                "there was no table {table}; if the application has one, this URL does not lead to it"
            );
        }
        Ok(())
    }

    fn arrange(&self, mut found: Vec<TextRow>) -> Result<Vec<TextRow>, String> {
        let mut arranged = Vec::new();
        for &(name, holds, least) in self.columns {
            let place = found.iter().position(|column| column.text(NAME).eq_ignore_ascii_case(name));
            let column = found.swap_remove(place.ok_or_else(|| format!("it has no column {name}"))?);
            if !can_hold(&column, holds) {
                return Err(format!("its column {name} has the type {}", column.text(TYPE)));
            } else if size(&column) < least {
                return Err(format!("its column {name} has a size of {}, and needs {least}", size(&column)));
            } else if arranged.is_empty() && !column.is_true(IS_WHOLE_KEY) {
                return Err(format!(
                    "its primary key is not the column {name}, so it would take a lock twice"
                ));
            }
            arranged.push(column);
        }
        Ok(arranged)
    }

    fn mysql_schema(&self) -> String {
        self.schema.map_or("DATABASE()".into(), |schema| format!("'{}'", schema.replace(['\'', '\\'], "?")))
    }

    fn describe(&self) -> String {
        if self.product == MySql {
            let is_it = format!("TABLE_SCHEMA = {} AND TABLE_NAME = '{}'", self.mysql_schema(), self.name);
            return format!(
                "SELECT TABLE_SCHEMA, COLUMN_NAME, DATA_TYPE, COALESCE(CHARACTER_MAXIMUM_LENGTH, DATETIME_PRECISION), \
                 COLUMN_NAME = (SELECT GROUP_CONCAT(COLUMN_NAME, COALESCE(SUB_PART, '')) \
                 FROM information_schema.STATISTICS WHERE {is_it} AND INDEX_NAME = 'PRIMARY'), \
                 (SELECT ENGINE = 'InnoDB' FROM information_schema.TABLES WHERE {is_it}), COLLATION_NAME \
                 FROM information_schema.COLUMNS WHERE {is_it}"
            );
        }
        self.with_search_path(&format!(
            "SELECT nspname, attname, typname, CASE WHEN atttypmod < 0 THEN NULL \
             WHEN typname LIKE '%char' THEN atttypmod - 4 ELSE atttypmod END, \
             EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indnkeyatts = 1 \
             AND indkey[0] = attnum), relpersistence = 'p', NULL \
             FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = c.oid \
             JOIN pg_type t ON t.oid = atttypid WHERE c.oid = to_regclass({}) AND attnum > 0",
            Postgres.text(&self.full_name())
        ))
    }

    /// Tables whose name differs only by case, or on Postgres by a schema that the URL does not name.
    fn find_similar(&self) -> String {
        let name = self.name.to_ascii_lowercase();
        if self.product == MySql {
            return format!(
                "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES \
                 WHERE TABLE_SCHEMA = {} AND LOWER(TABLE_NAME) = '{name}'",
                self.mysql_schema()
            );
        }
        let is_near = match (self.schema, &self.options.search_path) {
            (Some(schema), _) => format!("nspname = {}", Postgres.text(schema)),
            (None, Some(_)) => "nspname = ANY(current_schemas(false))".into(),
            (None, None) => "true".into(),
        };
        self.with_search_path(&format!(
            "SELECT nspname, relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace \
             WHERE lower(relname) = '{name}' AND relkind IN ('r', 'p') AND relpersistence <> 't' AND {is_near}"
        ))
    }
}
