//! SQL values in a form that is the same for both backends, and their conversion to and from Rust types.

use std::borrow::Cow;

use anyhow::{Context, Result, bail};

/// The type of a [`Value`]. PostgreSQL needs the type of a parameter even when it is null.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ValueType {
    Integer,
    Wide,
    Real,
    Text,
    Blob,
    Integers,
}

/// A statement's parameter, or a column of a row.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value<'a> {
    Null(ValueType),
    Integer(i64),
    /// An integer of 128 bits, for a column of the schema's type WIDE.
    Wide(i128),
    Real(f64),
    Text(Cow<'a, str>),
    Blob(Cow<'a, [u8]>),
    /// A list, which can only be a parameter.
    Integers(Cow<'a, [i64]>),
}

impl Value<'_> {
    pub(super) fn value_type(&self) -> ValueType {
        match self {
            Self::Null(kind) => *kind,
            Self::Integer(_) => ValueType::Integer,
            Self::Wide(_) => ValueType::Wide,
            Self::Real(_) => ValueType::Real,
            Self::Text(_) => ValueType::Text,
            Self::Blob(_) => ValueType::Blob,
            Self::Integers(_) => ValueType::Integers,
        }
    }

    pub(super) fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null(kind) => Value::Null(kind),
            Self::Integer(number) => Value::Integer(number),
            Self::Wide(number) => Value::Wide(number),
            Self::Real(number) => Value::Real(number),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Blob(bytes) => Value::Blob(bytes.into_owned().into()),
            Self::Integers(list) => Value::Integers(list.into_owned().into()),
        }
    }
}

/// A Rust type that can be a statement's parameter.
pub(crate) trait Bind {
    fn value(&self) -> Result<Value<'_>>;

    /// Returns the type that a null in its place has.
    fn value_type() -> ValueType
    where
        Self: Sized;
}

/// A Rust type that can be read from a column.
pub(crate) trait FromValue: Sized {
    fn from_value(value: Value<'_>) -> Result<Self>;
}

/// Implements [`Bind`] for some types, given the variant of [`Value`] and an expression for its content.
macro_rules! bind {
    ($kind:ident: $($type:ty),+ => |$it:ident| $value:expr) => {$(
        impl Bind for $type {
            #[inline]
            fn value(&self) -> Result<Value<'_>> {
                let $it = self;
                Ok(Value::$kind($value))
            }

            fn value_type() -> ValueType {
                ValueType::$kind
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
bind!(Integers: Integers<'_> => |list| Cow::Borrowed(list.0));

/// The parameter of a condition that [`Reader::in_list`](super::Reader::in_list) has written.
pub(crate) struct Integers<'a>(pub &'a [i64]);

impl<T: Bind> Bind for &T {
    fn value(&self) -> Result<Value<'_>> {
        T::value(self)
    }

    fn value_type() -> ValueType {
        T::value_type()
    }
}

impl<T: Bind> Bind for Option<T> {
    fn value(&self) -> Result<Value<'_>> {
        self.as_ref().map_or(Ok(Value::Null(T::value_type())), T::value)
    }

    fn value_type() -> ValueType {
        T::value_type()
    }
}

#[cold]
fn unexpected<T>(value: &Value<'_>) -> Result<T> {
    bail!(
        "the store is damaged: it has {:?} where {} belongs",
        value.value_type(),
        std::any::type_name::<T>()
    )
}

impl FromValue for i128 {
    #[inline]
    fn from_value(value: Value<'_>) -> Result<Self> {
        match value {
            Value::Integer(number) => Ok(number.into()),
            Value::Wide(number) => Ok(number),
            // SQLite's integers end at 64 bits, so a larger one is stored as text.
            Value::Text(text) => text.parse().context("a number in the store is damaged"),
            other => unexpected(&other),
        }
    }
}

macro_rules! integers_from_value {
    ($($type:ty),+) => {$(
        impl FromValue for $type {
            #[inline]
            fn from_value(value: Value<'_>) -> Result<Self> {
                i128::from_value(value)?.try_into().context("a number in the store is out of range")
            }
        }
    )+};
}

integers_from_value!(u8, u16, u32, u64, usize, i32, i64);

impl FromValue for bool {
    #[inline]
    fn from_value(value: Value<'_>) -> Result<Self> {
        Ok(i128::from_value(value)? != 0)
    }
}

impl FromValue for f64 {
    fn from_value(value: Value<'_>) -> Result<Self> {
        match value {
            Value::Real(number) => Ok(number),
            other => Ok(i128::from_value(other)? as f64),
        }
    }
}

impl FromValue for String {
    fn from_value(value: Value<'_>) -> Result<Self> {
        match value {
            Value::Text(text) => Ok(text.into_owned()),
            other => unexpected(&other),
        }
    }
}

impl FromValue for Vec<u8> {
    fn from_value(value: Value<'_>) -> Result<Self> {
        match value {
            Value::Blob(bytes) => Ok(bytes.into_owned()),
            other => unexpected(&other),
        }
    }
}

impl FromValue for [u8; 32] {
    fn from_value(value: Value<'_>) -> Result<Self> {
        Vec::from_value(value)?.try_into().ok().context("a digest in the store is damaged")
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: Value<'_>) -> Result<Self> {
        if matches!(value, Value::Null(_)) { Ok(None) } else { T::from_value(value).map(Some) }
    }
}

/// A statement's parameters: `[]`, a short array of one type, or the result of `params!`.
pub(crate) trait Params {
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

/// Lists parameters of different types.
macro_rules! params {
    ($($param:expr),+ $(,)?) => {
        &[$(&$param as &dyn $crate::database::Bind),+] as &[&dyn $crate::database::Bind]
    };
}
pub(crate) use params;
