//! The values of a statement. Each is sent with its type, which spares a round trip to ask for it.

use tokio_postgres::types::{ToSql, Type};

pub(super) trait Param: ToSql + Sync + Send {
    fn kind(&self) -> Type;
    fn value(&self) -> &(dyn ToSql + Sync);
}

pub(super) type Params<'a> = [&'a dyn Param];

macro_rules! params {
    ($($rust:ty => $one:ident $many:ident,)*) => {$(
        params!($rust, $one);
        params!(Option<$rust>, $one);
        params!(Vec<$rust>, $many);
        params!(Option<Vec<$rust>>, $many);
        params!(Vec<Option<$rust>>, $many);
    )*};
    ($rust:ty, $kind:ident) => {
        impl Param for $rust {
            fn kind(&self) -> Type {
                Type::$kind
            }

            fn value(&self) -> &(dyn ToSql + Sync) {
                self
            }
        }
    };
}

params! {
    bool => BOOL BOOL_ARRAY,
    i16 => INT2 INT2_ARRAY,
    i64 => INT8 INT8_ARRAY,
    &str => TEXT TEXT_ARRAY,
    String => TEXT TEXT_ARRAY,
    &[u8] => BYTEA BYTEA_ARRAY,
    Vec<u8> => BYTEA BYTEA_ARRAY,
}

pub(super) fn typed<'a>(params: &Params<'a>) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    params.iter().map(|it| (it.value(), it.kind())).collect()
}

/// A call of one of the schema's functions with so many arguments.
pub(super) fn call(function: &str, arguments: usize) -> String {
    let arguments = Vec::from_iter((1..=arguments).map(|number| format!("${number}")));
    format!("SELECT * FROM a2a_mesh.{function}({})", arguments.join(", "))
}

/// PostgreSQL's text has no NUL. Only a name that is made up has one, and that then matches nothing.
pub(super) fn text(name: &str) -> String {
    name.replace('\0', "\u{fffd}")
}
