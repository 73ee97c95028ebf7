//! Values on their way into statements and out of rows, the same for both engines.

use std::borrow::Cow;

use anyhow::{Context, Result, bail};

/// PostgreSQL wants to know the type of a parameter even when it is null.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Integer,
    Wide,
    Real,
    Text,
    Blob,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Null(Kind),
    Integer(i64),
    Wide(i128),
    Real(f64),
    Text(Cow<'a, str>),
    Blob(Cow<'a, [u8]>),
}

impl Value<'_> {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Null(kind) => *kind,
            Self::Integer(_) => Kind::Integer,
            Self::Wide(_) => Kind::Wide,
            Self::Real(_) => Kind::Real,
            Self::Text(_) => Kind::Text,
            Self::Blob(_) => Kind::Blob,
        }
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null(kind) => Value::Null(kind),
            Self::Integer(number) => Value::Integer(number),
            Self::Wide(number) => Value::Wide(number),
            Self::Real(number) => Value::Real(number),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Blob(bytes) => Value::Blob(bytes.into_owned().into()),
        }
    }
}

/// What can be a statement's parameter.
pub trait Bind {
    fn value(&self) -> Result<Value<'_>>;

    fn kind() -> Kind
    where
        Self: Sized;
}

/// What can be read from a column.
pub trait Cell: Sized {
    fn read(value: Value<'_>) -> Result<Self>;
}

macro_rules! bind {
    ($kind:ident: $($type:ty),+ => |$it:ident| $value:expr) => {$(
        impl Bind for $type {
            #[inline]
            fn value(&self) -> Result<Value<'_>> {
                let $it = self;
                Ok(Value::$kind($value))
            }

            fn kind() -> Kind {
                Kind::$kind
            }
        }
    )+};
}

bind!(Integer: i64 => |number| *number);
bind!(Integer: bool, u8, u16, u32, i32 => |number| (*number).into());
bind!(Integer: u64, usize => |number| i64::try_from(*number).context("a number is too large to store")?);
bind!(Wide: i128 => |number| *number);
bind!(Real: f64 => |number| *number);
bind!(Text: &str, String => |text| Cow::Borrowed(&text[..]));
bind!(Blob: &[u8], Vec<u8>, [u8; 32] => |bytes| Cow::Borrowed(&bytes[..]));

impl<T: Bind> Bind for &T {
    fn value(&self) -> Result<Value<'_>> {
        T::value(self)
    }

    fn kind() -> Kind {
        T::kind()
    }
}

impl<T: Bind> Bind for Option<T> {
    fn value(&self) -> Result<Value<'_>> {
        self.as_ref().map_or(Ok(Value::Null(T::kind())), T::value)
    }

    fn kind() -> Kind {
        T::kind()
    }
}

#[cold]
fn unexpected<T>(value: &Value<'_>) -> Result<T> {
    bail!("the store is damaged: it has {:?} where {} belongs", value.kind(), std::any::type_name::<T>())
}

impl Cell for i128 {
    #[inline]
    fn read(value: Value<'_>) -> Result<Self> {
        match value {
            Value::Integer(number) => Ok(number.into()),
            Value::Wide(number) => Ok(number),
            // SQLite's integers end at 64 bits.
            Value::Text(text) => text.parse().context("a number in the store is damaged"),
            other => unexpected(&other),
        }
    }
}

macro_rules! integer_cells {
    ($($type:ty),+) => {$(
        impl Cell for $type {
            #[inline]
            fn read(value: Value<'_>) -> Result<Self> {
                i128::read(value)?.try_into().context("a number in the store is out of range")
            }
        }
    )+};
}

integer_cells!(u8, u16, u32, u64, usize, i32, i64);

impl Cell for bool {
    #[inline]
    fn read(value: Value<'_>) -> Result<Self> {
        Ok(i128::read(value)? != 0)
    }
}

impl Cell for f64 {
    fn read(value: Value<'_>) -> Result<Self> {
        match value {
            Value::Real(number) => Ok(number),
            other => Ok(i128::read(other)? as f64),
        }
    }
}

impl Cell for String {
    fn read(value: Value<'_>) -> Result<Self> {
        match value {
            Value::Text(text) => Ok(text.into_owned()),
            other => unexpected(&other),
        }
    }
}

impl Cell for Vec<u8> {
    fn read(value: Value<'_>) -> Result<Self> {
        match value {
            Value::Blob(bytes) => Ok(bytes.into_owned()),
            other => unexpected(&other),
        }
    }
}

impl Cell for [u8; 32] {
    fn read(value: Value<'_>) -> Result<Self> {
        Vec::read(value)?.try_into().ok().context("a digest in the store is damaged")
    }
}

impl<T: Cell> Cell for Option<T> {
    fn read(value: Value<'_>) -> Result<Self> {
        if matches!(value, Value::Null(_)) { Ok(None) } else { T::read(value).map(Some) }
    }
}

/// A statement's parameters: `[]`, a short array of one type, or [`params!`].
pub trait Params {
    fn values(&self) -> Result<Vec<Value<'_>>>;
}

fn collect<'a>(all: impl ExactSizeIterator<Item = Result<Value<'a>>>) -> Result<Vec<Value<'a>>> {
    let mut values = Vec::with_capacity(all.len());
    for value in all {
        values.push(value?);
    }
    Ok(values)
}

impl Params for &[&dyn Bind] {
    fn values(&self) -> Result<Vec<Value<'_>>> {
        collect(self.iter().map(|param| param.value()))
    }
}

impl Params for [(); 0] {
    fn values(&self) -> Result<Vec<Value<'_>>> {
        Ok(Vec::new())
    }
}

macro_rules! array_params {
    ($($length:literal)+) => {$(
        impl<T: Bind> Params for [T; $length] {
            fn values(&self) -> Result<Vec<Value<'_>>> {
                collect(self.iter().map(T::value))
            }
        }
    )+};
}

array_params!(1 2 3 4 5 6 7 8);

macro_rules! params {
    ($($param:expr),+ $(,)?) => {
        &[$(&$param as &dyn $crate::store::sql::Bind),+] as &[&dyn $crate::store::sql::Bind]
    };
}
pub(crate) use params;

pub enum Row<'a> {
    Sqlite(&'a rusqlite::Row<'a>),
    Postgres(&'a tokio_postgres::Row),
}

impl Row<'_> {
    #[inline]
    pub fn value(&self, column: usize) -> Result<Value<'_>> {
        match self {
            Self::Sqlite(row) => super::sqlite::read(row.get_ref(column)?),
            Self::Postgres(row) => Ok(row.try_get(column)?),
        }
    }

    #[inline]
    pub fn get<T: Cell>(&self, column: usize) -> Result<T> {
        T::read(self.value(column)?)
    }
}

/// A tuple of a row's first columns.
pub trait FromRow: Sized {
    fn from_row(row: &Row<'_>) -> Result<Self>;
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: Cell, $($rest: Cell),*> FromRow for ($first, $($rest),*) {
            fn from_row(row: &Row<'_>) -> Result<Self> {
                let mut columns = 0..;
                let mut next = || columns.next().unwrap_or_default();
                Ok((row.get::<$first>(next())?, $(row.get::<$rest>(next())?),*))
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L M N O P);
