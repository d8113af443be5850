//! Running one statement on a connection.

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ToSqlOutput, ValueRef};
use rusqlite::{Connection, ToSql, params_from_iter};

use crate::error::Fault;
use crate::statement::{Cell, Row, Sql};

pub(super) fn run(connection: &Connection, sql: &Sql) -> Result<Vec<Row>, Fault> {
    let mut statement = connection.prepare_cached(&sql.text)?;
    let columns = statement.column_count();
    let rows = statement.query_map(params_from_iter(&sql.parameters), |row| {
        let cells: Result<Vec<_>, _> = (0..columns).map(|column| row.get(column)).collect();
        Ok(Row(cells?.into_iter()))
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

impl ToSql for Cell {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        match self {
            Self::Integer(number) => number.to_sql(),
            Self::Integers(numbers) => Ok(format!("{numbers:?}").into()),
            Self::Text(text) => text.to_sql(),
        }
    }
}

impl FromSql for Cell {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        match value {
            ValueRef::Integer(number) => Ok(Self::Integer(number)),
            ValueRef::Text(_) => String::column_result(value).map(Self::Text),
            _ => Err(FromSqlError::InvalidType),
        }
    }
}
